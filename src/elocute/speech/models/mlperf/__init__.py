"""The MLPerf reference's RNN-T."""
