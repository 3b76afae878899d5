"""The one job behind `predict` and `label`: a corpus in, a folder of pieces out, resumable.

`job` holds the folder, finds the pieces that it lacks, shows progress and adds up the `tally`. A piece is a
shard for `predict` (`shards`, answered by a `predictor`) and a part for `label` (`parts`, answered by
`labellers`). `workers` does the pieces on this machine, and `ray_pool` on Ray.
"""
