"""Each page of the papers' report: its tables and its figure, from the runs of one scale."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from spreadlab.errors import InputError
from spreadlab.report.drawing import (
    Drawing,
    draw_band,
    draw_picture,
    draw_points,
    mark_missing,
    style,
)
from spreadlab.report.papers import rows
from spreadlab.report.papers.rows import ITEMS, SCALES, Row
from spreadlab.report.records import Record
from spreadlab.report.scores import (
    by_seed,
    cells_of,
    describe_scoring,
    frame_of,
    records_of,
    score_columns,
    scores,
)
from spreadlab.report.tables import (
    LEGEND,
    MISSING,
    Column,
    Table,
    as_csv,
    as_latex,
    as_markdown,
    markdown,
)

Metrics = dict[str, tuple[str, int]]  # a column's name, to its metric and the decimals shown

FID: Metrics = {"FID": ("fid", 1), "Floor": ("fid_floor", 1)}
DINO: Metrics = {"DINO": ("dino", 0), "DINO's floor": ("dino_floor", 0)}
DISTANCES: Metrics = {"FID": ("fid", 1), "DINO": ("dino", 0)}
COVERAGE: Metrics = {"Precision": ("precision", 2), "Recall": ("recall", 2)}
PAPER_FIDS = {rows.CELEBA_VAE: "63.0", rows.CELEBA_FIXED: "52.7", rows.CELEBA_LEARNED: "46.5"}
QUOTED_FIDS = {
    "WAE-MMD": "55.0",
    "WAE-GAN": "42.0",
    "WGAN GP": "30.0",
    "BEGAN": "38.9",
    "WGAN": "41.3",
    "DRAGAN": "42.3",
    "LSGAN": "53.9",
    "NS GAN": "55.0",
    "MM GAN": "65.6",
}


@dataclass(frozen=True)
class Page:
    title: str
    tables: Callable[[pd.DataFrame], Iterator[Table]] = lambda _: iter(())
    figure: Callable[[pd.DataFrame], Figure] | None = None
    caption: Callable[[pd.DataFrame], str] = lambda _: (
        "Each picture comes from its model's lowest seed."
    )


def comparable_runs(
    wanted: Sequence[Row], records: Sequence[Record], alike_in: Sequence[str] = ()
) -> list[pd.DataFrame]:
    """Group the rows' runs by scale and data: the largest scale first, and then the most runs.

    A group's runs also share a protocol for each of the metrics `alike_in`. Without any runs, there
    is one empty group.
    """
    runs = frame_of({row: row.runs_in(records) for row in wanted})
    runs["protocols"] = [tuple(map(run.protocol_of, alike_in)) for run in runs["record"]]
    groups = [group for _, group in runs.groupby(["scale", "data", "protocols"], sort=False)]
    for group in groups:
        twice = group[group.duplicated(["row", "seed"], keep=False)]
        for _, (first, second, *_) in twice.groupby(["row", "seed"], observed=True)["record"]:
            raise InputError(f"{first.path} and {second.path} are the same run. Move one away.")
    return sorted(groups, key=lambda group: (SCALES.index(scale_of(group)), -len(group))) or [runs]


def scale_of(runs: pd.DataFrame) -> str:
    return next(iter(runs["scale"]), "none")


def is_full_scale(runs: pd.DataFrame) -> bool:
    return all(run.scale == "paper" and not run.is_subset for run in runs["record"])


def expected(runs: pd.DataFrame, wanted: Sequence[Row]) -> list[Row]:
    """Select the rows that `make tables` runs at this scale, or whose runs are here anyway."""
    present = set(runs["row"])
    return [row for row in wanted if runs.empty or scale_of(runs) in row.scales or row in present]


def page_files(name: str, records: Sequence[Record]) -> dict[str, str | Drawing]:
    """Make an item's page, its figure at each scale, and its tables as LaTeX and CSV."""
    page, groups = PAGES[name], comparable_runs(ITEMS[name], records)
    files: dict[str, str | Drawing] = {}
    lines, tables = [f"# {markdown(page.title)}"], []
    if scale_of(groups[0]) != "paper" and any("paper" in row.scales for row in ITEMS[name]):
        lines.append("Nothing here has been run at `scale=paper`.")
    for runs in groups:
        facts = {"scale": (scale := scale_of(runs)), "dataset": next(iter(runs["data"]), "")}
        tables += [replace(table, facts=facts) for table in page.tables(runs)]
        if page.figure and not runs.empty and (picture := f"{name}-{scale}.png") not in files:
            files[picture] = partial(_titled, page.figure, runs)
            lines += [f"![At scale={scale}]({picture})", markdown(page.caption(runs))]
    files[f"{name}.md"] = "\n\n".join([*lines, as_markdown(tables)]).rstrip() + "\n"
    if tables:
        files |= {f"{name}.tex": as_latex(tables), f"{name}.csv": as_csv(tables)}
    return files


def _titled(draw: Callable[[pd.DataFrame], Figure], runs: pd.DataFrame) -> Figure:
    figure = draw(runs)
    figure.suptitle(_scale_note(runs), fontsize=9)
    return figure


def _scale_note(runs: pd.DataFrame) -> str:
    reduced = " These are reduced runs, not a reproduction of the paper's."
    warning = "" if is_full_scale(runs) else reduced
    return f"Scale: {scale_of(runs)}.{warning}"


def _table(title: str, runs: pd.DataFrame, note: str, columns: Sequence[Column]) -> Table:
    scoring = describe_scoring(runs, ["fid", "dino", "log_likelihood"])
    return Table(title, f"{_scale_note(runs)} {scoring} {LEGEND} {note}", columns)


def _columns(
    runs: pd.DataFrame, shown: Sequence[Row], heading: str, metrics: Metrics
) -> list[Column]:
    """Make a column of the rows' labels, and then the metrics' columns."""
    found = (score_columns(runs, shown, name, *metric) for name, metric in metrics.items())
    return [Column(heading, [row.label for row in shown]), *chain(*found)]


def _measured(runs: pd.DataFrame, metrics: Metrics) -> Metrics:
    """Keep FID, and each other metric that at least one run has."""
    found = {"fid"}.union(*(run.metrics for run in runs["record"]))
    return {name: metric for name, metric in metrics.items() if metric[0] in found}


def _hardware_of(records: Iterable[Record]) -> str:
    return " and ".join(sorted({run.hardware for run in records})) or "a CPU"


def _pictures(runs: pd.DataFrame, *strips: Sequence[tuple[Row, str]]) -> Figure:
    """Arrange the runs' own pictures in strips."""
    heights = [10 / max(len(strip), 2) + 0.5 for strip in strips]
    figure = Figure(figsize=(10, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(strips), squeeze=False, height_ratios=heights)[:, 0]
    for part, strip in zip(parts, strips, strict=True):
        axes = part.subplots(1, len(strip), squeeze=False)[0]
        for axis, (row, name) in zip(axes, strip, strict=True):
            axis.set_title(row.label, fontsize=10)
            draw_picture(axis, records_of(runs, row), name)
    return figure


def _ica_lines(grid: rows.Grid) -> dict[str, tuple[dict[float, Row], str]]:
    """Return the rows and the metric of each line. FastICA and Picard are scored in every run."""
    return {form: (by_value, "relative_error") for form, by_value in grid.items()} | {
        "FastICA": (grid[rows.SPREAD_EM], "fastica_relative_error"),
        "Picard": (grid[rows.SPREAD_EM], "picard_relative_error"),
    }


def _ica_tables(runs: pd.DataFrame) -> Iterator[Table]:
    note = (
        "These means are arithmetic. The claims use geometric ones, which are lower where a few "
        "seeds have very large errors."
    )
    for symbol, grid in [("γ", rows.BY_GAMMA), ("N", rows.BY_POINTS)]:
        xs = [x for x, row in grid[rows.SPREAD_EM].items() if expected(runs, [row])]
        columns = [Column(symbol, list(map(str, xs)))]
        for name, (by_value, metric) in _ica_lines(grid).items():
            columns += score_columns(runs, [by_value[x] for x in xs], name, metric, 4)
        yield _table(f"Relative error of the mixing matrix against {symbol}", runs, note, columns)


def _ica_figure(runs: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    by_gamma, by_points = figure.subplots(1, 2)
    by_gamma.set_xscale("symlog", linthresh=rows.GAMMAS[1])
    by_gamma.set(title="(a)", xlabel="Observation noise γ", xlim=(-2e-4, 0.7))
    by_points.set(title="(b)", xlabel="Points N", xscale="log", xlim=(70, 30_000))
    for axis, grid in [(by_gamma, rows.BY_GAMMA), (by_points, rows.BY_POINTS)]:
        axis.set(ylabel="Relative error of A", yscale="log")
        for number, (name, (by_value, metric)) in enumerate(_ica_lines(grid).items()):
            errors = scores(runs, metric)
            points = {x: errors[row] for x, row in by_value.items()}
            draw_points(axis, points, label=name, **style(number))
        if axis.has_data():
            axis.legend(fontsize=8)
        else:
            mark_missing(axis)
    return figure


def _mnist_tables(runs: pd.DataFrame) -> Iterator[Table]:
    sharpness = {"Sharpness": ("sharpness", 4), "Real digits'": ("sharpness_real", 4)}
    columns = _columns(runs, ITEMS["mnist"], "Model", FID | _measured(runs, DINO) | sharpness)
    note = (
        "The floor is the FID of training images. Sharpness is the share of energy above a quarter "
        "of a cycle a pixel. The paper gives no figures for MNIST."
    )
    yield _table("MNIST FID", runs, note, columns)


def _mnist_figure(runs: pd.DataFrame) -> Figure:
    samples = [(row, "samples.png") for row in rows.MNIST_MODELS]
    return _pictures(runs, samples, [(rows.MNIST_LEARNED, "spread.png")])


def _celeba_tables(runs: pd.DataFrame) -> Iterator[Table]:
    shown = expected(runs, ITEMS["celeba"])
    ours = _columns(runs, shown, "Model", FID | _measured(runs, DINO))
    quoted = [[f"{name} (quoted)", "not run", *len(ours[2:]) * [""]] for name in QUOTED_FIDS]
    columns = [
        replace(column, cells=[*column.cells, *(cells[index] for cells in quoted)])
        for index, column in enumerate(ours)
    ]
    papers = [*(PAPER_FIDS.get(row, "") for row in shown), *QUOTED_FIDS.values()]
    note = (
        "The floor is the FID of training images. The paper's figures are at full scale, with "
        "10,000 samples, all of CelebA and the official Inception weights, so compare only their "
        "order with ours. It quotes the VAE and the WAEs from Tolstikhin et al. (2017), and the "
        "best of a search for each GAN from Lucic et al. (2018)."
    )
    yield _table("CelebA FID", runs, note, [*columns, Column("The paper's FID", papers)])


def _vimco_tables(runs: pd.DataFrame) -> Iterator[Table]:
    metrics = {"Test log-likelihood": ("log_likelihood", 2), "Own test bound": ("test_bound", 2)}
    metrics["Own test bound, last epoch"] = ("final_test_bound", 2)
    note = (
        "In nats an image. Rank by the log-likelihood: a run's own bound favours a small α. The "
        "paper gives no figures. Its measure is the last column, the end of the test curve. The "
        "other two score the epoch that was kept, on all the test images, where a short run's "
        "curve has only some."
    )
    columns = _columns(runs, expected(runs, rows.VIMCO_TABLE), "Estimator", metrics)
    yield _table("Sigmoid belief nets", runs, note, columns)
    for title, net in [
        ("Estimators on three linear layers, with 5 samples", rows.LINEAR_NET),
        ("Estimators on the paper's net, with 25 samples", rows.PAPERS_NET),
    ]:
        timed = [rows.TIMED[row] for row in net.values()]
        if expected(runs, [*net.values(), *timed]):
            yield _estimator_table(title, runs, net, timed)


def _estimator_table(
    title: str, runs: pd.DataFrame, net: dict[str, Row], timed: list[Row]
) -> Table:
    shown, vimco = list(net.values()), net["vimco"]
    found = scores(runs, "log_likelihood")
    leads = ["" if row is vimco else found[row] - found[vimco] for row in shown]
    steps = by_seed(runs, lambda run: 1000 * run.step_seconds)
    columns = [
        *_columns(runs, shown, "Estimator", {"Test log-likelihood": ("log_likelihood", 2)}),
        Column("Lead over VIMCO", leads, 2),
        Column("Step, ms", [steps[row] for row in timed], 1),
        *score_columns(runs, shown, "Proposal's SNR", "proposal_snr", 3),
        *score_columns(runs, shown, "Decoder's SNR", "decoder_snr", 2),
    ]
    hardware = _hardware_of(records_of(runs, *timed))
    note = (
        "Log-likelihoods are in nats an image, and a lead pairs seeds. Every run takes 5,000 "
        "steps. Each estimator's settings were chosen on validation images. SNR is the "
        "signal-to-noise ratio of a network's gradient at the end of training. A step is timed in "
        f"a separate run of one epoch, on {hardware}."
    )
    return _table(title, runs, note, columns)


def _vimco_figure(runs: pd.DataFrame) -> Figure:
    """Plot the bounds over all of training and, below, its last third, where the lines separate."""
    figure = Figure(figsize=(9, 7), layout="constrained")
    whole, end = figure.subplots(2, 2, sharey="row", height_ratios=[2, 3])
    epochs = max(max(run.curve("train_bound"), default=0) for run in runs["record"])
    for axes, start, title in [(whole, 0, ""), (end, epochs * 2 / 3, ", last third")]:
        axes[0].set_ylabel("Own bound (nats an image)")
        for axis, split in zip(axes, ("train", "test"), strict=True):
            axis.set(title=split.capitalize() + title, xlabel="Epoch")
            for number, row in enumerate(rows.VIMCO_FIGURE):
                curves = [run.curve(f"{split}_bound") for run in records_of(runs, row)]
                label = f"{row.label} ({sum(map(bool, curves)) or MISSING})"
                dashes = "-" if row in rows.BY_ALPHA.values() else "--"
                draw_band(axis, curves, start, label=label, linestyle=dashes, **style(number))
    whole[1].legend(fontsize=8, ncols=2, handlelength=3)
    return figure


def _vimco_caption(runs: pd.DataFrame) -> str:
    settings = runs["record"].iloc[0].settings
    count, keep = settings["schedule.curve_images"], settings["schedule.keep"]
    images = f"at most {count:,} of the test images" if count else "all the test images"
    epoch = "the epoch with the best validation bound" if keep == "best" else "the last epoch"
    return (
        "Each line is a run's own bound, as in the paper, averaged over the seeds in brackets. A "
        "band is ± one standard error; one seed has none. The lower panels enlarge the last third "
        "of training. A test "
        f"curve need not end at the table's own test bound: the curve scores each epoch on "
        f"{images}, and the table scores {epoch} on all of them. The table's log-likelihood is "
        "another quantity, and the only one that can rank the lines. The page of claims says "
        "whether α = 0.9 and 0.75 beat both baselines, by each measure."
    )


def _with_runs(runs: pd.DataFrame, by_data: dict[str, list[Row]]) -> dict[str, list[Row]]:
    """Select the data set that these runs are on, or every one if nothing has been run."""
    return {name: own for name, own in by_data.items() if runs.empty or records_of(runs, *own)}


def _minutes(runs: pd.DataFrame, shown: Sequence[Row]) -> Column:
    """Average the minutes of the runs on a CPU, where the rivals' epochs take equal time."""
    minutes = by_seed(runs, lambda run: None if run.gpu else run.training_minutes)
    return Column("Minutes", cells_of(runs, shown, minutes), 1)


def _best_tables(runs: pd.DataFrame) -> Iterator[Table]:
    hardware = _hardware_of(run for run in runs["record"] if not run.gpu)
    copies = {"Copied": ("copied_share", 3), "Nearer to training": ("nearer_to_training", 2)}
    metrics = _measured(runs, DISTANCES | {"KID": ("kid", 4)} | COVERAGE | copies)
    for title, (rival, best) in _with_runs(runs, rows.RIVALS).items():
        shown = expected(runs, [rival, best])
        columns = [*_columns(runs, shown, "Model", metrics), _minutes(runs, shown)]
        note = f"Minutes count training and fitting the sampler, on {hardware}."
        if shown == [rival, best]:
            note += " A saving pairs seeds."
            for name, (metric, _) in _measured(runs, DISTANCES).items():
                found = scores(runs, metric)
                saved = 100 * (1 - found[best] / found[rival])
                columns.append(Column(f"{name} saved, %", ["", saved]))
        yield _table(title, runs, note, columns)


def _ablation_tables(runs: pd.DataFrame) -> Iterator[Table]:
    note = (
        "Each row changes one thing in a shortened run, and has the same number of steps. A plain "
        "VAE has the same networks and sampler, and neither noise nor a map."
    )
    metrics = _measured(runs, {"FID with the prior": ("fid_prior", 1)} | DISTANCES | COVERAGE)
    for title, shown in _with_runs(runs, rows.ABLATIONS).items():
        columns = [*_columns(runs, shown, "Change", metrics), _minutes(runs, shown)]
        yield _table(title, runs, note, columns)


def _loss_errors(runs: pd.DataFrame) -> pd.DataFrame:
    """Return each fit's error. The index is the problem and the seed, and a column is a loss."""
    errors: dict[Row, dict[tuple[str, int], float]] = {}
    for row, run in zip(runs["row"], runs["record"], strict=True):
        for problem in run.settings["problems"]:
            name = "g-and-k" if problem == "g_and_k" else problem.replace("_", " ").capitalize()
            fits = {(name, fit["seed"]): fit["error"] for fit in run.tables[problem]}
            errors.setdefault(row, {}).update(fits)
    return pd.DataFrame(errors).reindex(columns=expected(runs, ITEMS["losses"]))


def _loss_tables(runs: pd.DataFrame) -> Iterator[Table]:
    if runs.empty:
        return
    errors = _loss_errors(runs)
    means = errors.groupby(level=0, sort=False).mean()
    shown, problems = expected(runs, ITEMS["losses"]), list(means.index)
    peers = means[rows.PEER_LOSSES].rename(columns=lambda row: row.label)
    ratios = (means[rows.SPREAD_LOSS] / peers.min(axis=1)).dropna()
    verdicts = {
        name: f"{'loses to' if ratio > 1 else 'beats'} {peers.T[name].idxmin()}: "
        f"{ratio:.2f} times its error"
        for name, ratio in ratios.items()
    }
    columns = [Column("Problem", problems)]
    columns += [Column(row.label, [errors[row][name] for name in problems], 4) for row in shown]
    columns += [
        Column("spread_loss, against the best peer", [verdicts.get(p, "") for p in problems])
    ]
    note = (
        "Lower is better, and each problem has its own measure of error. Every loss has the same "
        "steps and the same search of learning rates, on a seed that is not shown. The last column "
        "compares means, so a gap of less than two standard errors may be chance."
    )
    if lost := ", ".join(ratios.index[ratios > 1]):
        note += f" spread_loss has a higher mean error than a peer on: {lost}."
    yield _table("Error on each problem", runs, note, columns)

    metrics = {"Error": ("geometric_mean_error", 4), "Step, ms": ("step_ms", 1)}
    overall = scores(runs, "geometric_mean_error")
    shares = [
        "" if r is rows.SPREAD_LOSS else overall[rows.SPREAD_LOSS] / overall[r] for r in shown
    ]
    columns = [
        *_columns(runs, shown, "Loss", metrics),
        Column("spread_loss's share of it", shares, 2),
    ]
    note = (
        "The error is the geometric mean over the problems. A step includes the model's own time, "
        "and was timed in separate runs, so it is only a rough guide."
    )
    yield _table("Over all the problems", runs, note, [*columns[:2], columns[3], columns[2]])


def _loss_figure(runs: pd.DataFrame) -> Figure:
    means = _loss_errors(runs).groupby(level=0, sort=False).mean()
    ratios = means.div(means.min(axis=1), axis=0)
    figure = Figure(figsize=(8, 1.5 + 0.4 * len(ratios)), layout="constrained")
    axis = figure.subplots()
    for number, row in enumerate(expected(runs, ITEMS["losses"])):
        look = style(number)
        look["markersize"] = 9 if row is rows.SPREAD_LOSS else 5
        axis.plot(ratios[row], range(len(ratios)), label=row.label, ls="", **look)
    axis.set(xscale="log", xlabel="Mean error, as a multiple of the problem's lowest")
    axis.xaxis.set(
        major_formatter="{x:g}", major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=""
    )
    axis.set_yticks(range(len(ratios)), ratios.index)
    axis.set_ylim(len(ratios) - 0.5, -0.5)
    axis.grid(color="0.9")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


PAGES = {
    "ica": Page(
        "Figure 1: ICA",
        _ica_tables,
        _ica_figure,
        lambda _: "Arithmetic means over seeds, with bars of ± one standard error.",
    ),
    "mnist": Page("Figures 2 and 4: MNIST, from shared latent codes", _mnist_tables, _mnist_figure),
    "celeba": Page("Table 1: CelebA", _celeba_tables),
    "faces": Page(
        "Figures 3 and 5: CelebA, from shared latent codes",
        figure=lambda runs: _pictures(runs, [(row, "samples.png") for row in ITEMS["faces"]]),
    ),
    "vimco": Page(
        "α-VIMCO's Figure 1, and the other estimators", _vimco_tables, _vimco_figure, _vimco_caption
    ),
    "best": Page("The best recipes", _best_tables),
    "ablation": Page("What each ingredient gives", _ablation_tables),
    "losses": Page(
        "spread_loss and four other losses",
        _loss_tables,
        _loss_figure,
        lambda _: "The loss at 1 is a problem's best. Further to the right is worse.",
    ),
}
