"""Spectral embeddings and blockmodels on arrays, dense or sparse.

"The survey" is *An Overview of Asymptotic Normality in Stochastic Blockmodels: Cluster Analysis and
Inference*.
"""
