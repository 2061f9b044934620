"""The kinds of pipeline: enrich and aggregate in `follow`, SQL pipelines in `sql`, and jobs in `job`.

`kind` defines the interface, and `run_kind` extends it for the kinds that work in runs. `registered` lists the kinds.
`drafts` reads declarations from files, and `ordering` sorts them by what feeds what.
"""
