"""The one error that callers may want to tell apart from bad input."""


class Refusal(ValueError):
    """The input is well formed, but these data cannot support the fit that was asked for."""


USE_JOINT = "use degree_rank=None, the joint likelihood"
WITHOUT_DATA = (
    "this needs the data, and these results were saved with include_data=False; fit the model "
    "again, or save it with its data"
)
