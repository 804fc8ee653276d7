"""Names that the docs of a release showed and that are gone, so that their users are sent to the upgrade step."""

UPGRADE = 'See "Removed" in CHANGELOG.md for the upgrade step.'
_SCALE = "The shipped studies no longer have that scale."
_ONE_RULE = "docs/store.md says what happens after an edit, and `turnlab accept` records that one changes no result."

REMOVED = {  # by what the name was, as `settings.unknown` calls it, and the name
    ("scale", "quests"): _SCALE,
    ("scale", "shop"): _SCALE,
    ("scale", "first"): _SCALE,
    ("entry", "formerly"): "A scale no longer records its earlier name, so delete that line.",
    ("hook", "loss"): "turnlab no longer calls loss(). Write it as episode_loss(tokens).",
    ("key", "code"): f"Stages no longer run on an earlier snapshot. {_ONE_RULE}",
    ("accept", "mixed_code"): f"A report no longer holds two versions of the code. {_ONE_RULE}",
}


def removal_notice(what: str, name: object) -> str | None:
    """Return the sentences that explain a removed name, or None for any other name."""
    reason = REMOVED.get((what, str(name)))
    return f"{reason} {UPGRADE}" if reason else None
