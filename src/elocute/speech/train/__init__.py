"""What training any speech model needs: its batches, and the way from them to encoder frames."""
