"""Label a corpus into Parquet parts.

`job` decides which parts are missing and writes them. In between, `local` asks a teacher through the
client, or `ray_pool` hands the parts to actors. Only the process that the user started touches the output.
"""
