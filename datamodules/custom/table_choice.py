"""Of the tables that name images, those that give the labels, and the column of each."""

from collections.abc import Sequence

from conceptlight.errors import InputError, some_of
from datamodules.custom.label_columns import SURE, Labels, labels_named, say_the_same, stray_flag
from datamodules.custom.label_table import LabelTable
from datamodules.custom.listed_rows import Source, located
from datamodules.custom.reading_settings import Hints

_FEWEST_PLACEHOLDERS = 5


def sources_among(tables: Sequence[LabelTable], hints: Hints, *, must_choose: bool = True) -> list[Source]:
    """The likeliest table, with those that add other images: other splits, or other batches.

    Args:
        must_choose: If False, there are none unless a heading or one-hot columns speak for one.
    """
    told = hints.columns.label
    # A competition's test table lacks the column that was named.
    tables = [t for t in tables if not isinstance(told, str) or t.table.column(told) is not None] or tables
    varied = [
        table for table in tables if any(each.varies and (must_choose or each.strength) for each in table.options)
    ]
    if not varied:
        return [Source(tables[0], only_labels(tables[0], hints))] if tables and must_choose else []

    def rank(table: LabelTable) -> tuple[int, ...]:
        strength = max(each.strength for each in table.options)
        return strength, bool(table.splits[0]), table.own_split == "train", len(table.names)

    leader = max(varied, key=rank)
    sources = [Source(leader, only_labels(leader, hints), leader.own_split)]
    for table in tables:
        is_a_sibling = table is not leader and (table.own_split or not leader.own_split)
        if is_a_sibling and (labels := _labels_like(sources[0].labels, table)):
            source = Source(table, labels, table.own_split)
            if _adds_images(source, sources, hints):
                sources.append(source)
    if len({source.split or "train" for source in sources}) > 1 and hints.columns.split is not False:
        if len(unnamed := [str(each) for each in sources if not each.split and not each.table.splits[0]]) > 1:
            raise InputError(
                f"Other tables are named after a split, but not {some_of(unnamed)}. Give each its split by its name "
                f"or its folder's, as in --{hints.key}.splits '{{NAME: train, OTHER: val}}'."
            )
        return sources
    return [source._replace(split="") for source in sources]


def only_labels(table: LabelTable, hints: Hints) -> Labels:
    if not (options := table.options):
        raise InputError(
            f"{table.path} names images, but none of its columns looks like their labels: "
            f"{some_of([*map(repr, table.table.header)], 12)}. Name one with --{hints.key}.columns.label."
        )
    is_in_doubt = len(options) > 1 or (not options[0].strength and set(options[0].values) == {"0", "1"})
    if is_in_doubt and (stray := stray_flag(table.cells)):
        raise InputError(f"{stray} Mend it, or name the labels with --{hints.key}.columns.label.")
    if len(options) == 1:
        return options[0]
    readings = "".join(f"  {each} ({each.examples}): {each.setting(hints.key)}\n" for each in options[:12])
    raise InputError(
        f"{table.path} has several columns that could be the labels. Choose one:\n{readings}"
        "Several labels of one image are not supported."
    )


def _labels_like(leading: Labels, table: LabelTable) -> Labels | None:
    """Its labels, if it has the same columns or classes or as plain a heading, and they are more than placeholders."""
    shared = [heading for heading in leading.headings if table.table.column(heading) is not None]
    if len(leading.headings) > 1:
        labels = next((each for each in table.options if len(each.headings) > 1), None)
        labels = labels or (labels_named(table.cells, shared) if len(shared) > 1 else None)
    else:
        classes = set(() if leading.are_numbers else leading.values)
        alike = (each for each in table.options if each.strength == SURE or set(each.values) <= classes)
        labels = labels_named(table.cells, shared) if shared else next(alike, None)
    if not labels or not any(labels.values):
        return None
    is_for_answers = table.own_split == "test" or "sample" in table.path.stem.lower()
    return labels if labels.varies or not is_for_answers or len(table.names) < _FEWEST_PLACEHOLDERS else None


def _adds_images(source: Source, taken: Sequence[Source], hints: Hints) -> bool:
    """An image that stands in the tables of two splits is named later."""
    for other in (each for each in taken if not (source.split and each.split) or source.split == each.split):
        own, theirs = (_labels_by_path(each, hints) for each in (source, other))
        if shared := [path for path in own if path in theirs]:
            if len(shared) == len(own) and say_the_same(*([each[path] for path in shared] for each in (own, theirs))):
                return False
            raise InputError(
                f"{other.table.path} and {source.table.path} both give labels, and differ. "
                f"Name one with --{hints.key}.labels."
            )
    return True


def _labels_by_path(source: Source, hints: Hints) -> dict[str, str]:
    paths = (path for path, _ in located(source.table, source.split, source.labels.values, hints))
    return dict(zip(paths, source.labels.values, strict=True))
