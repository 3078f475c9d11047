"""File formats that hold entries: tables, JSON, Arrow and TFRecord."""
