"""Trains a model through sparse attention to give what it gave with dense attention.

The dense model is the teacher, so the data needs no labels.
"""
