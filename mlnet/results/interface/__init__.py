"""The methods of `LSMResults` by subject, with their documentation.

The work is done by the parts that they hold: a `FittedModel` for the point estimates, a `Sandwich`
for their errors, `Positions` for the nodes and a `LayerView` for the tests over layers.
"""
