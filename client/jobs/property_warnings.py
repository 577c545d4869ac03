"""Warnings for a job's properties that have no effect: Hadoop's own, and misspelt ones."""

import re
from collections.abc import Iterator
from functools import cache

from ...common.conf import hadoop_keys, keys
from ...common.conf.properties import Properties

MIN_SIMILARITY = 0.88
MIN_NAMESPACE_SIMILARITY = 0.75  # Of the first component. A user's `myapp.job.name` is no typo.


def list_property_warnings(properties: Properties) -> Iterator[str]:
    """Yield one warning for each of `properties` that has no effect and is not the user's own."""
    site_properties = cache(Properties.from_site_files)
    for name in properties:
        if _has_effect(name) or re.match(hadoop_keys.JAVA_PATTERN, name):
            continue
        if ignored := _find_ignored_key(name):
            reason, implied_value = ignored
            if properties[name].strip().lower() not in ("", implied_value):
                yield f"{name} has no effect in Howdah. {reason}".rstrip()
            continue
        is_cluster_setting = bool(re.match(hadoop_keys.CLUSTER_PATTERN, name))
        if is_cluster_setting and site_properties().get(name) == properties[name]:
            continue
        if suggestion := _find_similar_key(name):
            yield f"The property {name} has no effect. Did you mean {suggestion}?"
        elif is_cluster_setting:
            yield f"{name} has no effect in Howdah."


def _has_effect(name: str) -> bool:
    if name.startswith(f"{keys.S3_PREFIX}bucket."):  # A bucket's name may have dots.
        return name.endswith(tuple(key.removeprefix("fs.s3a") for key in keys.S3_KEYS))
    return (
        (name in keys.DEFAULTS and name != keys.JOB_QUEUE)
        or name in hadoop_keys.COMPOSED_KEYS
        or bool(re.match(hadoop_keys.COMPOSED_PATTERN, name))
    )


@cache
def _index_ignored_keys() -> dict[str, tuple[str, str]]:
    """Return the reason and the implied value of each ignored name or prefix."""
    return {
        name: (reason, value)
        for reason, entries in hadoop_keys.IGNORED_KEYS.items()
        for name, _, value in (entry.partition("=") for entry in entries.split())
    }


def _find_ignored_key(name: str) -> tuple[str, str] | None:
    ignored = _index_ignored_keys()
    prefixes = (name[: match.end()] for match in re.finditer(r"\.", name))
    return next((ignored[key] for key in (name, *prefixes) if key in ignored), None)


def _find_similar_key(name: str) -> str:
    """Return the property of which `name` is probably a misspelling, or ""."""
    # Scripts see these names with underscores, and some users set them that way.
    name = name.strip().lower().replace("_", ".")
    known_names = (*keys.DEFAULTS, *keys.DEPRECATED_KEYS, *hadoop_keys.COMPOSED_KEYS)
    candidates = {
        known.lower(): known
        for known in known_names
        if "." in known and sorted(known[:2]) == sorted(name[:2])
    }
    if not candidates:
        return ""
    from difflib import get_close_matches  # Most of users' own names need no comparison.

    namespaces = {known.partition(".")[0] for known in candidates}
    namespace = name.partition(".")[0]
    if not get_close_matches(namespace, namespaces, n=1, cutoff=MIN_NAMESPACE_SIMILARITY):
        return ""
    # Old and new names are often mixed, as in mapreduce.reduce.tasks.
    other_namespace = {"mapred": "mapreduce", "mapreduce": "mapred"}.get(namespace, namespace)
    if known := candidates.get(other_namespace + name.removeprefix(namespace)):
        return keys.DEPRECATED_KEYS.get(known, known)
    matches = get_close_matches(name, candidates, n=1, cutoff=MIN_SIMILARITY)
    return keys.DEPRECATED_KEYS.get(known := candidates[matches[0]], known) if matches else ""
