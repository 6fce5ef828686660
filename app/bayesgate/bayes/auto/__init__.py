"""The default algorithm's extensions to Naive Bayes. Read `weight_prior`, then `reweighting`."""
