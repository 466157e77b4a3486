"""The fused cells of LSTM and GRU."""
