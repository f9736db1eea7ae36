"""Which keys of `[sim]` cannot act on a given bench, and why. Changing one would give a flat curve."""

from operator import attrgetter

from sim.settings import NEUTRAL_VALUES, Impairment, SimSettings

_ROOM_KEYS = {
    "tx.position_m",
    "rx.position_m",
    "panel.reflection",
    "panel.insertion_loss_db",
    "panel.resonance_shift_hz",
    "panel.static_reflection",
    "panel.element_scatter_db",
    "panel.element_scatter_deg",
    "panel.rotation_deg",
    "panel.far_field",
}
_ANTENNA_KEYS = {"tx.antenna_gain_dbi", "rx.antenna_gain_dbi"}
_SWITCHING_KEYS = {"panel.stuck", "panel.stuck_on", "panel.dead_columns", "panel.wiring", "panel.settling_s"}
_NOISE_KEYS = {"rx.noise_figure_db", "rx.converter_noise_dbfs", "rx.noise_errors_db"}
_LINEAR_SATURATION_DBM = 200.0


def why_idle(settings: SimSettings, key: str) -> str | None:
    """None if `key`, such as "rx.position_m", acts."""
    for impairment in settings.switched_off:
        if key in _keys_of(impairment):
            return f'sim.switched_off holds "{impairment}"'
    return why_not_modelled(settings, key) or _what_it_lacks(settings.without(), key)


def why_not_modelled(settings: SimSettings, key: str) -> str | None:
    """None unless `key` describes something that this kind of channel does not have."""
    if (channel := _channel_in_place_of_room(settings)) is None:
        return None
    if key in _ROOM_KEYS or key.startswith("room."):
        return f"the channel is {channel}, which models no room, positions or panel geometry"
    if key in _ANTENNA_KEYS and settings.channel.scenario is None:
        return f"the channel is {channel}, which models no antennas"
    return why_panel_is_idle(settings) if key in _SWITCHING_KEYS else None


def why_panel_is_idle(settings: SimSettings) -> str | None:
    """None if the pattern changes the channel."""
    channel = _channel_in_place_of_room(settings)
    if channel is None or any(map(any, settings.channel.element_responses)):
        return None
    return f"the channel is {channel}, and no path of it passes the panel"


def why_nothing_to_switch_off(settings: SimSettings, impairment: Impairment) -> str | None:
    """None if the bench would be another one without `impairment`."""
    present, absent = settings.without(), settings.without(impairment)
    changed = [key for key in _keys_of(impairment) if attrgetter(key)(present) != attrgetter(key)(absent)]
    reasons = [why_idle(settings, key) for key in changed] or ["the rig's keys state no such impairment"]
    return reasons[0] if all(reasons) else None


def _keys_of(impairment: Impairment) -> list[str]:
    return [f"{table}.{key}" for table, values in NEUTRAL_VALUES[impairment].items() for key in values]


def _channel_in_place_of_room(settings: SimSettings) -> str | None:
    channel = settings.without().channel
    if channel.cable_loss_db is not None:
        return "a cable"
    if channel.is_stated:
        return "a stated one, as a twin's is"
    return None if channel.scenario is None else "a TR 38.901 link"


def _what_it_lacks(settings: SimSettings, key: str) -> str | None:
    """Some keys only shape what another key turns on."""
    table, _, name = key.partition(".")
    room = settings.room
    if name == "phase_noise_bandwidth_hz" and not getattr(settings, table).phase_noise_deg:
        return f"sim.{table}.phase_noise_deg is 0, or switched off"
    if name == "gain_drift_period_s" and not getattr(settings, table).gain_drift_db:
        return f"sim.{table}.gain_drift_db is 0, or switched off"
    if key == "tx.smoothness" and settings.tx.saturation_dbm == _LINEAR_SATURATION_DBM:
        return "the amplifier does not compress"
    if key in _NOISE_KEYS and not settings.rx.noise:
        return "the receiver's noise is off"
    if key == "panel.resonance_shift_hz" and settings.panel.reflection == "ideal":
        return "an ideal panel has no resonance"
    if key in ("room.scatterers", "room.size_m") and room.scatterer_positions_m:
        return "sim.room.scatterer_positions_m places the scatterers"
    if key in ("room.size_m", "room.scatterer_cross_section_m2") and not (
        room.scatterers or room.scatterer_positions_m
    ):
        return "the room has no scatterers"
    return None
