"""A pandas model of which customers are about to leave."""

import dagster as dg

from assets.storage import read, write_scores

READS = {
    "regional_orders": ["customer_id", "orders", "last_order_day"],
    "large_orders": ["customer_id"],
    "customers_copy": ["customer_id", "segment"],
}
_INPUTS = [dg.TableColumnDep(dg.AssetKey(asset), column) for asset, columns in READS.items() for column in columns]


@dg.asset(
    deps=list(READS),
    group_name="shop",
    kinds={"pandas"},
    owners=["team:retention"],
    # Sentinel can't read Python. Without this, any fault upstream would put the model under review.
    metadata={"dagster/column_lineage": dg.TableColumnLineage({"churn_risk": _INPUTS})},
)
def churn_model() -> dg.MaterializeResult[None]:
    """The chance that a customer has left, from how long they have been silent for their usual pace."""
    import numpy as np
    import pandas as pd

    regional, large, customers = read(READS)
    history = regional.groupby("customer_id").agg(orders=("orders", "sum"), last=("last_order_day", "max"))
    scores = customers.join(history, on="customer_id", how="inner")
    orders = scores["orders"] + scores["customer_id"].map(large["customer_id"].value_counts()).fillna(0)
    last = pd.to_datetime(scores["last"])
    scores["churn_risk"] = 1 - np.exp(-(last.max() - last).dt.days * orders / 365)
    write_scores(scores[["customer_id", "segment", "churn_risk"]])
    return dg.MaterializeResult(metadata={"dagster/row_count": len(scores)})


if __name__ == "__main__":
    churn_model()
