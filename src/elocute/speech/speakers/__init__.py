"""Who said what: by the channels of a call, or by the turns that a diariser has found."""
