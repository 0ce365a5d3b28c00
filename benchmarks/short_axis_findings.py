"""The tables and plots of `short_axis_experiments.py`. A row's scores are three surface errors in mm, then a Dice."""

import numpy as np
from common import print_markdown_table
from matplotlib.figure import Figure
from scipy import stats

SURFACE_NAMES = ("LV endocardium", "RV endocardium", "LV epicardium")
COHORT_NAMES = {"NOR": "Normal", "MINF": "Infarct", "HCM": "Hypertrophic", "DCM": "Dilated"}
PRIOR_NAMES = {"markov": "Markov field", "pca": "PCA", "none": "None"}
PAPER_MEANS_MM = (0.87, 1.19, 0.98)
PAPER_SIGMAS_MM = (0.23, 0.28, 0.23)
PRIMARY_COLOR = "#1f6f9f"
SECONDARY_COLOR = "#b9c4cc"
PAPER_COLOR = "#c2571a"


def collect_scores(rows, stage="after"):
    """Return the (fits, 4) scores "before" or "after" the fit, of the fits that gave all three surfaces."""
    scores = np.array([row[stage] for row in rows])
    return scores[np.isfinite(scores).all(axis=1)]


def format_scores(scores):
    """Return one table cell per surface, with mean and standard deviation, and one with the mean Dice."""
    cells = [f"{errors.mean():.2f} ± {errors.std(ddof=1):.2f}" for errors in scores.T[:-1]]
    return [*cells, f"{scores[:, -1].mean():.3f}"]


def format_fit_count(rows):
    """Return the table cell that says how many fits succeeded."""
    return f"{len(collect_scores(rows))} of {len(rows)}"


def print_score_table(leading_columns, table_rows):
    """Print a table whose last columns are the scores."""
    print()
    print_markdown_table([*leading_columns, *SURFACE_NAMES, "Wall Dice"], table_rows)


def create_surface_subplots():
    """Return a figure and its subplots, one per surface."""
    figure = Figure((10, 3.2), layout="constrained")
    subplots = figure.subplots(1, len(SURFACE_NAMES), sharey=True)
    for subplot, name in zip(subplots, SURFACE_NAMES, strict=True):
        subplot.set_title(name, fontsize=11)
        subplot.spines[["top", "right"]].set_visible(False)
    return figure, subplots


def draw_bars(subplots, positions, scores_by_group, color, width=0.7, label=None):
    """Draw each group's mean error and standard deviation in each surface's subplot."""
    for surface_index, subplot in enumerate(subplots):
        means = [scores[:, surface_index].mean() for scores in scores_by_group]
        sigmas = [scores[:, surface_index].std(ddof=1) for scores in scores_by_group]
        subplot.bar(positions, means, width, yerr=sigmas, color=color, capsize=3, label=label)
        subplot.set_ylim(bottom=0, auto=None)


def report_cross_validation(rows):
    """Print the errors by cohort, and return their figure."""
    groups = {name: [row for row in rows if row["cohort"] == key] for key, name in COHORT_NAMES.items()} | {"All": rows}
    table_rows = [
        [name, format_fit_count(group), *format_scores(collect_scores(group))] for name, group in groups.items()
    ]
    paper_cells = [f"{mean} ± {sigma}" for mean, sigma in zip(PAPER_MEANS_MM, PAPER_SIGMAS_MM, strict=True)]
    print_score_table(["Cohort", "Fits"], [*table_rows, ["Sun et al.", "", *paper_cells, ""]])
    print("\nMedians:", np.median(collect_scores(rows), axis=0).round(2))
    print("Failed:", *(row["case"] for row in rows if not np.isfinite(row["after"]).all()))
    figure, subplots = create_surface_subplots()
    draw_bars(subplots, np.arange(len(groups)), [collect_scores(group) for group in groups.values()], PRIMARY_COLOR)
    for subplot, mean, sigma in zip(subplots, PAPER_MEANS_MM, PAPER_SIGMAS_MM, strict=True):
        subplot.bar(len(groups), mean, 0.7, yerr=sigma, color=PAPER_COLOR, capsize=3)
        subplot.set_xticks(range(len(groups) + 1), [*groups, "Sun et al."], rotation=30, ha="right")
    subplots[0].set_ylabel("Surface error (mm)")
    return figure


def report_landmark_noise(rows_by_noise_mm):
    """Print the errors before and after the fit at each noise level, and return their figure."""
    table_rows = []
    for noise_mm, rows in rows_by_noise_mm.items():
        refused_count = sum(bool(row["refused"]) for row in rows)
        table_rows.append([f"{noise_mm:g} mm", "before", "", "", *format_scores(collect_scores(rows, "before"))])
        table_rows.append(["", "after", format_fit_count(rows), refused_count, *format_scores(collect_scores(rows))])
    print_score_table(["Noise", "", "Fits", "Would be refused"], table_rows)
    figure, subplots = create_surface_subplots()
    positions = np.arange(len(rows_by_noise_mm))
    for offset, stage, color in ((-0.2, "before", SECONDARY_COLOR), (0.2, "after", PRIMARY_COLOR)):
        scores_by_group = [collect_scores(rows, stage) for rows in rows_by_noise_mm.values()]
        draw_bars(subplots, positions + offset, scores_by_group, color, width=0.38, label=f"{stage} the fit")
    for subplot, mean in zip(subplots, PAPER_MEANS_MM, strict=True):
        subplot.axhline(mean, color=PAPER_COLOR, linestyle="--", label="Sun et al., without noise")
        subplot.set_xticks(positions, [f"{noise_mm:g} mm" for noise_mm in rows_by_noise_mm])
    figure.supxlabel("Noise on each landmark", fontsize=10)
    subplots[0].set_ylabel("Surface error (mm)")
    figure.legend(*subplots[0].get_legend_handles_labels(), frameon=False, loc="outside upper center", ncols=3)
    return figure


def report_thickness_priors(rows_by_prior):
    """Print each prior's errors and its paired differences from the first prior, and return their figure.

    All priors have rows for the same patients, splits and landmarks, in the same order.
    """
    (_, baseline_rows), *alternatives = rows_by_prior.items()
    table_rows = [
        [PRIOR_NAMES[prior], format_fit_count(rows), *format_scores(collect_scores(rows))]
        for prior, rows in rows_by_prior.items()
    ]
    figure, subplots = create_surface_subplots()
    for position, (prior, rows) in enumerate(alternatives):
        pairs = zip(rows, baseline_rows, strict=True)
        differences = collect_scores([{"after": row["after"] - baseline["after"]} for row, baseline in pairs])
        means = differences.mean(axis=0)
        half_widths = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
        intervals = [f"{mean:+.3f} ± {half_width:.3f}" for mean, half_width in zip(means, half_widths, strict=True)]
        table_rows.append([f"{PRIOR_NAMES[prior]} minus Markov, with 95 % interval", len(differences), *intervals])
        point_positions = position + np.linspace(-0.25, 0.25, len(differences))
        for index, subplot in enumerate(subplots):
            subplot.plot(point_positions, differences[:, index], ".", color=SECONDARY_COLOR)
            subplot.errorbar(position, means[index], half_widths[index], fmt="o", color=PRIMARY_COLOR, capsize=5)
    print_score_table(["Thickness prior", "Fits"], table_rows)
    for subplot in subplots:
        subplot.axhline(0, color="black", linewidth=0.8)
        subplot.set_xticks(range(len(alternatives)), [PRIOR_NAMES[prior] for prior, _ in alternatives])
    subplots[0].set_ylabel("Error minus the Markov field's (mm)")
    return figure
