"""`Model.profile`: where a step's time, FLOPs and memory go, in terms of the model's layers."""
