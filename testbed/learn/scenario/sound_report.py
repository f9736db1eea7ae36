"""The report of a series of soundings."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from testbed.learn.scenario.classifier import UNKNOWN
from testbed.learn.scenario.sound_folder import ARRIVING_FILE, PROFILE_FILE, Sounding, load_sounding
from testbed.learn.scenario.training_report import short_label
from testbed.measure.sounding.features import TAP_WINDOW_DB, Floats
from testbed.measure.sounding.field import MAP_RANGE_DB
from testbed.store.reports.page import Plot, Section, write_report
from testbed.store.reports.style import MOST_VECTOR_MARKERS, PAGE_IN, new_figure, paper_style
from testbed.store.run_folder import RunFolder

_MARGIN_TAPS = 5
_SHOWN_TAPS_DB = 10 + TAP_WINDOW_DB
_MOST_LISTED_CLASSES = 8
_BLUR_DEG, _BLUR_TAPS = 2.0, 0.25  # about half of the steps of the fit, so that its grid does not show


@paper_style()
def write_sound_report(folder: Path) -> Path:
    sounding = load_sounding(folder)
    plots = [Plot("answers", _answers(sounding), "Each snapshot's answer, and the answer of the latest ones together.")]
    if (folder / PROFILE_FILE).exists():  # a killed run has none
        caption = "The last snapshot. Taps above the dashed line count towards the delay spread."
        plots.append(Plot("delay-profile", _profile(folder), caption))
    if (folder / ARRIVING_FILE).exists():
        caption = (
            "The last snapshot's power at the panel, as the plane waves that explain it best. Azimuth is to the right "
            "of the panel's normal, and elevation above it. A wave is spread over neighbouring delays by the band's "
            "width, and faint ones may be artefacts of the fit."
        )
        plots.insert(0, Plot("arriving-power", _arriving(folder, sounding.record.bandwidth_hz), caption))
    answer, *details = sounding.sentences()
    step = "To train a classifier on your own places, sound each with --label and --record, then run `scenario train`."
    if sounding.fused[-1] == UNKNOWN:
        step = f"The model is not sure that this channel is any of its classes. {step}"
    sections = [Section("Snapshots", [*details, *plots])]
    return write_report(folder, "Scenario sounding", answer, sections, next_steps=[step])


def _answers(sounding: Sounding) -> Figure:
    """Draw the answers over time. Of a model with many classes, those that were never answered are left out."""
    given = {*sounding.predicted, *sounding.fused}
    classes = sounding.record.classes
    names = [name for name in [*classes, UNKNOWN] if name in given or len(classes) <= _MOST_LISTED_CLASSES]
    figure = new_figure()
    axes = figure.subplots()
    single, fused = (list(map(names.index, answers)) for answers in (sounding.predicted, sounding.fused))
    axes.plot(sounding.time_s, single, "o", label="One snapshot", rasterized=len(single) > MOST_VECTOR_MARKERS)
    axes.step(sounding.time_s, fused, where="post", label="Together")
    axes.set_yticks(range(len(names)), map(short_label, names))
    axes.set(xlabel="Time (s)", ylim=(-0.5, len(names) - 0.5))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def _profile(folder: Path) -> Figure:
    columns = ["delay_ns", "power_db"]
    delays_ns, powers_db = RunFolder.read(folder).table(PROFILE_FILE, numbers=columns)[columns].to_numpy(float).T
    delays_ns = delays_ns - delays_ns[powers_db.argmax()]  # the stored zero may be a weaker tap
    strong_ns, margin_ns = delays_ns[powers_db > -_SHOWN_TAPS_DB], _MARGIN_TAPS * (delays_ns[1] - delays_ns[0])
    figure = new_figure()
    axes = figure.subplots()
    axes.plot(delays_ns, powers_db, marker=".")
    axes.axhline(-TAP_WINDOW_DB, color="grey", linestyle="--")
    axes.set(xlabel="Delay from the strongest tap (ns)", ylabel="Relative power (dB)", ylim=(-60, 3))
    axes.set_xlim(strong_ns[0] - margin_ns, strong_ns[-1] + margin_ns)
    return figure


def _arriving(folder: Path, bandwidth_hz: float) -> Figure:
    """Draw power by azimuth and delay, and by azimuth and elevation. Each sums over the third coordinate."""
    columns = ["azimuth_deg", "delay_ns", "elevation_deg", "power_db"]
    table = RunFolder.read(folder).table(ARRIVING_FILE, numbers=columns)
    azimuths_deg, delays_ns, elevations_deg, powers_db = table[columns].to_numpy(float).T
    angles_deg, tap_ns = np.linspace(-90, 90, 181), 1e9 / bandwidth_hz
    shown_ns = np.linspace(delays_ns.min() - tap_ns, delays_ns.max() + tap_ns, 200)
    by_azimuth = 10 ** (powers_db / 10) * _blurred(angles_deg, azimuths_deg, _BLUR_DEG)
    sides = (
        (shown_ns, _blurred(shown_ns, delays_ns, _BLUR_TAPS * tap_ns), "Delay from the strongest tap (ns)"),
        (angles_deg, _blurred(angles_deg, elevations_deg, _BLUR_DEG), "Elevation (degrees)"),
    )
    figure = new_figure(PAGE_IN, 3.0)
    for axes, (heights, by_height, label) in zip(figure.subplots(1, 2), sides, strict=True):
        powers = by_height @ by_azimuth.T
        levels_db = 10 * np.log10(powers / powers.max() + 1e-12)
        image = axes.pcolormesh(angles_deg, heights, levels_db, vmin=-MAP_RANGE_DB, vmax=0, rasterized=True)
        axes.set(xlabel="Azimuth (degrees)", ylabel=label, xticks=range(-90, 91, 30))
    figure.colorbar(image, label="Relative power (dB)")
    return figure


def _blurred(places: Floats, centres: Floats, width: float) -> Floats:
    """Return the height of a Gaussian about each centre at each place, as (places, centres)."""
    return np.exp(-0.5 * ((places[:, None] - centres) / width) ** 2)
