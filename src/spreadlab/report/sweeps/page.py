"""The page that compares any runs: for each sweep its winner, its table and its figures."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from spreadlab.report.drawing import Drawing
from spreadlab.report.records import UNREADABLE, Record
from spreadlab.report.scores import (
    by_seed,
    describe_scoring,
    mark_of,
    protocols,
    score_columns,
    scores,
)
from spreadlab.report.sweeps.figures import figures_of
from spreadlab.report.sweeps.grouping import (
    MAX_KEYS_IN_LABEL,
    Sweep,
    as_text,
    describe,
    describe_unfinished,
    sweeps_of,
)
from spreadlab.report.sweeps.ranking import (
    SAMPLE_SCORES,
    Ranking,
    has_several_problems,
    leads_of,
    rank,
)
from spreadlab.report.tables import (
    HIGHER,
    LEGEND,
    MIN_SEEDS,
    Column,
    Table,
    as_csv,
    as_latex,
    as_markdown,
    interval,
    markdown,
    markdown_grid,
    text_columns,
)

REFERENCES = {"fid_floor": "fid", "dino_floor": "dino", "sharpness_real": "sharpness"}


def compare(
    name: str,
    folder: Path,
    records: Sequence[Record],
    unfinished: Sequence[Path] = (),
    unreadable: Sequence[Path] = (),
) -> tuple[str, dict[str, str | Drawing]]:
    """Return the page's text without its title, and its files, whose names begin with `name`."""
    sweeps = sweeps_of(records)
    blocks, tables, shown = [], [], []
    files: dict[str, str | Drawing] = {}
    for number, sweep in enumerate(sweeps, start=1):
        ranking = rank(sweep)
        tables.append(table := _table(number, sweep, ranking))
        shown.append(_compact(table, ranking))
        findings = [_winner(sweep, ranking), *_cautions(sweep, ranking)]
        blocks += [f"## {markdown(table.title)}", *map(markdown, findings)]
        blocks += [markdown_grid(shown[-1]), markdown(table.caption)]
        for index, (draw, caption) in enumerate(figures_of(sweep, ranking), start=1):
            files[picture := f"{name}-{number}-{index}.png"] = draw
            blocks += [f"![Figure {number}.{index}]({picture})", markdown(caption)]
    if tables:
        files |= {f"{name}.csv": as_csv(tables), f"{name}.tex": as_latex(shown)}
    uncounted = _uncounted(folder, sweeps, unfinished, unreadable)
    if count := len(uncounted.columns[0].cells):
        blocks.insert(0, f"[Runs that are not counted](#not-counted): {count}.")
        blocks.append(as_markdown([uncounted]).rstrip())
    return "\n\n".join(blocks), files


def _table(number: int, sweep: Sweep, ranking: Ranking) -> Table:
    runs, keys, rows = sweep.runs, sweep.keys, ranking.rows
    labels = [[str(n), *map(as_text, row.swept.values())] for n, row in enumerate(rows, start=1)]
    columns = text_columns(["Row", *keys], labels)
    for score in ranking.scores:
        for column in score_columns(runs, rows, score.name, score.name, score.decimals):
            columns.append(replace(column, better=score.better, bold=bool(ranking.by)))
    minutes = by_seed(runs, lambda run: run.training_minutes)
    columns.append(Column("training_minutes", [minutes[row] for row in rows], 1))
    notes = [
        f"Every row has {describe(sweep.shared)}." if sweep.shared else "",
        describe_scoring(runs, (score.name for score in ranking.scores)),
        LEGEND,
        "An arrow points to the better values, and the best is bold." if ranking.by else "",
        _references(sweep),
    ]
    run = rows[0].records[0]
    subject = run.data_name if "experiment" in keys else run.experiment
    title, caption = f"{number}. {subject} at scale={run.scale}", " ".join(filter(None, notes))
    return Table(title, caption, columns, 1 + len(keys), {"scale": run.scale, "dataset": run.data})


def _compact(table: Table, ranking: Ranking) -> Table:
    """Merge the swept keys into one column if there are many, so that the scores stay in sight."""
    if table.labels - 1 <= MAX_KEYS_IN_LABEL:
        return table
    labels = [table.columns[0], Column("Settings", [row.label for row in ranking.rows])]
    return replace(table, columns=[*labels, *table.columns[table.labels :]], labels=2)


def _winner(sweep: Sweep, ranking: Ranking) -> str:
    if len(sweep.rows) == 1:
        return "These runs have one setting, so there is nothing to rank."
    if has_several_problems(sweep):
        return "The rows generate different data, so compare only those that share data settings."
    if not (score := ranking.by):
        return "No metric of these runs can rank them."
    values, (first, second) = scores(sweep.runs, score.name), ranking.rows[:2]
    name, means = f"{score.name} {mark_of(sweep.runs, score.name)}".strip(), values.mean()
    ahead = leads_of(first, score.better * values)
    if (ahead < 0).any():
        return f"There is no winner: every row has a worse {name} than another, on shared seeds."
    if ahead.get(second) == 0:
        return f"Rows 1 and 2 tie on {name}."
    text = f"The {'highest' if score.better == HIGHER else 'lowest'} {name} is at {first.label}."
    leads = score.better * (values[first] - values[second]).dropna()
    if len(leads) < MIN_SEEDS:
        text += f" Its lead may be chance: it shares fewer than {MIN_SEEDS} seeds with row 2."
    else:
        low, high = interval(leads)
        text += (
            f" Over {len(leads)} shared seeds it leads row 2 by {leads.mean():.3g}, with a 95% "
            f"interval of {low:.3g} to {high:.3g}"
        )
        text += "." if low > 0 else ", so the lead may be chance."
    if unranked := means.isna().sum():
        text += f" Rows without that score come last, unranked: {unranked} of {len(sweep.rows)}."
    return text


def _cautions(sweep: Sweep, ranking: Ranking) -> list[str]:
    cautions = []
    if ranking.by and scores(sweep.runs, ranking.by.name).dropna(axis=1, how="all").isna().any(
        axis=None
    ):
        cautions.append(
            "The rows have different seeds. Each pair is compared on those that it shares, so the "
            "order can differ from that of the means."
        )
    if ranking.by and ranking.by.is_on_test_split(sweep):
        cautions.append(
            f"{ranking.by.name} is measured on the test split, so the winner's is optimistic. "
            "Choose settings on validation data, which a δ-VAE scores with fid.split=validation."
        )
    names = {score.name for score in ranking.scores}
    if ranking.by and "sharpness" in names and ranking.by not in SAMPLE_SCORES:
        cautions.append(
            f"{ranking.by.name} does not measure the samples. To rank those, score every run with "
            "fid.enabled=true."
        )
    for reason in dict.fromkeys(ranking.refused.values()):
        refused = [name for name, other in ranking.refused.items() if other == reason]
        cautions.append(f"{' and '.join(refused)} cannot rank these runs, since {reason}.")
    return cautions


def _references(sweep: Sweep) -> str:
    found = []
    for name, score in REFERENCES.items():
        for protocol, mark in protocols(sweep.runs, name).items():
            if (means := scores(sweep.runs, name, protocol).mean()).count():
                found.append(" ".join(f"{score} {mark} {means.mean():.3g}".split()))
    return f"Training images score {', '.join(found)}." if found else ""


def _uncounted(
    folder: Path, sweeps: Sequence[Sweep], unfinished: Sequence[Path], unreadable: Sequence[Path]
) -> Table:
    def name_of(run: Record) -> str:
        return str(run.path.parent.relative_to(folder).with_name(run.name))

    texts = describe_unfinished(unfinished, [run for s in sweeps for run in s.runs["record"]])
    rows = [
        [str(path.relative_to(folder)), f"Unfinished: {text}"]
        for path, text in zip(unfinished, texts, strict=True)
    ]
    rows += [
        [name_of(run), f"It has the settings and seed of {name_of(first)}"]
        for sweep in sweeps
        for run, first in sweep.repeats
    ]
    rows += [[str(path.relative_to(folder)), UNREADABLE] for path in unreadable]
    caption = "These runs are in none of the tables."
    if unfinished:
        caption += (
            " An unfinished run may be training, stopped or diverged. If it diverged, its other "
            "seeds flatter that setting."
        )
    return Table("Not counted", caption, text_columns(["Run", "Reason"], rows))
