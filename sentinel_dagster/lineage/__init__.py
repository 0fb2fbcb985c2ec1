"""The column graph of a project, and what a fault can reach in it."""

from sentinel_dagster.lineage.dbt import dbt_nodes
from sentinel_dagster.lineage.graph import Graph
from sentinel_dagster.lineage.impact import Impact, Reach
from sentinel_dagster.lineage.nodes import Node
from sentinel_dagster.lineage.questions import Lineage, gaps, what_if, why
from sentinel_dagster.lineage.risk import Risk, risk

__all__ = ["Graph", "Impact", "Lineage", "Node", "Reach", "Risk", "dbt_nodes", "gaps", "risk", "what_if", "why"]
