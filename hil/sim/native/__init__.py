"""The simulator for real C programs: generated headers and forwarding libraries, and the server behind them."""
