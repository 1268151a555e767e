"""Objects that fit or estimate in one call, as scikit-learn's and pandapower's do."""
