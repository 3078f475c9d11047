"""`make gpu-report`: is training right on this GPU, and how fast is it?"""
