"""Kubernetes' dialect of CEL, on the CEL project's own runtime.

That runtime has no values of a user's types, no maps with a default and no measure of cost. So an expression is
checked against Kubernetes' real types, its tree is priced and then rewritten to plain values, and that tree is run.
"""
