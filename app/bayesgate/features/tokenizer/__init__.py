"""The tokenizer: one module for each pass over a post, run in order by `term_extraction`.

The passes are numba kernels that work in place on preallocated buffers. A range is half-open:
`start` is its first index and `stop` is one past its last. docs/text.md has a worked example.
"""
