"""The numerical core: pure functions over arrays.

Every variant of Naive Bayes has the same three steps. Count the features
(`SparseMatrix.count_by_label`), convert the counts to log weights (`discrete`, `gaussian`), and sum
the weights of an input's features (`SparseMatrix.sum_weights`, `posterior`). The `auto` algorithm
also fits the weights (`auto.reweighting`) and calibrates their sum (`auto.calibration`).
"""
