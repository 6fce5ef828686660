"""Feature extraction: converts posts and tabular records to sparse arrays.

Training (`vocabulary_builder`) and serving (`vocabulary`) both run `tokenizer` on a post.
"""
