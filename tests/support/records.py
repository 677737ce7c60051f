"""Builds features' records for tests."""

from feature_loop.store.record import FeatureRecord, Work


def record_of(*status, **keys):
    """A record from the keys of the feature and of its work, side by side as the state file has them."""
    of_work = {key: keys.pop(key) for key in Work.__struct_fields__ if key in keys}
    return FeatureRecord(*status, work=Work(**of_work), **keys)
