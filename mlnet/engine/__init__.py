"""The one loop over the cells of the data, which is shared among threads or Dask workers.

A *cell* is one entry ``y[t, i, j]`` of the response. A *tile* is a block of cells that fits in the
processor's cache. A *kernel* is a function of one tile, and a *sweep* applies it to every tile, so
that no intermediate result is as large as the data.

A *thin array* has the shape ``(T or 1, width, n)``. It holds a few numbers for each node, such as
its position, in each layer or once for all layers.
"""
