BIN := ../.venv/bin
PEERS := ../.venv-peers

.PHONY: all compare scale lineage gate history console tick start soak lag live publishing dbt_projects idle_snowflake source_manifests growth
.NOTPARALLEL:

all: compare lineage gate history console tick start

# For a quick look: make -C benchmarks compare ARGS="--rows 1000000 peers"
compare: $(PEERS)/.installed
	$(BIN)/python compare.py $(ARGS)

# 100 million rows. Needs about 25 GB of temporary disk.
scale:
	$(BIN)/python compare.py scale $(ARGS)

lineage gate history console tick start soak lag live publishing dbt_projects idle_snowflake source_manifests growth:
	cd .. && .venv/bin/python -m benchmarks.$@ $(ARGS)

# The peers get the same DuckDB as Sentinel.
$(PEERS)/.installed: Makefile
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(PEERS)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(PEERS)/bin/python \
		reladiff==0.6.0 datacompy==1.1.0 polars pyarrow psutil psycopg2-binary "$$(grep '^duckdb==' ../constraints.txt)"
	@touch $@
