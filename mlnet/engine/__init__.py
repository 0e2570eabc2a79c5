"""The one loop over cells: tiles, the data behind them, and the threads that work on them."""
