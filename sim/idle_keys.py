"""Which keys of `[sim]` cannot act on a given bench, and why. Changing one would give a flat curve."""

from collections.abc import Iterator
from typing import Any

from sim.equipment import MAIN_PAIR, Equipment
from sim.named_radios import receiver_truth, transmitter_truth
from sim.reflection import reflection_model
from sim.settings import NEUTRAL_VALUES, Impairment, SimSettings

_WALK_SHAPING = ("speed_m_per_s", "walk_start_s", "walk_repeats", "turn_s")
_WALK_KEYS = {f"{radio}.{name}" for radio in MAIN_PAIR for name in ("waypoints_m", *_WALK_SHAPING)}
_ROOM_KEYS = {
    *_WALK_KEYS,
    "tx.position_m",
    "rx.position_m",
    "panel.reflection",
    "panel.insertion_loss_db",
    "panel.resonance_shift_hz",
    "panel.static_reflection",
    "panel.element_scatter_db",
    "panel.element_scatter_deg",
    "panel.state_errors",
    "panel.rotation_deg",
    "panel.tile_offsets_m",
    "panel.far_field",
    "panel.present",
    "panel.coupling_in_column",
    "panel.coupling_in_row",
    "panel.wideband",
}
_ANTENNA_KEYS = {"tx.antenna_gain_dbi", "rx.antenna_gain_dbi"}
_ANALYSERS_ANTENNA = ("position_m", "antenna_gain_dbi", "waypoints_m", *_WALK_SHAPING)
_SWITCHING_KEYS = {
    "panel.stuck",
    "panel.stuck_on",
    "panel.stuck_at",
    "panel.dead_columns",
    "panel.wiring",
    "panel.tile_wiring",
    "panel.swapped_tiles",
    "panel.settling_s",
    "panel.settling_shape",
    "panel.row_delay_s",
}
_NOISE_KEYS = {"rx.noise_figure_db", "rx.converter_noise_dbfs", "rx.noise_errors_db"}
_LINEAR_SATURATION_DBM = NEUTRAL_VALUES["compression"]["tx"]["saturation_dbm"]
_MAIN_RADIO_OF = {"transmitters": "tx", "receivers": "rx"}
_CARRIED_OUT = "sim.panel.present is false"


def why_idle(settings: SimSettings, key: str, equipment: Equipment) -> str | None:
    """None if `key`, such as "rx.position_m" or "receivers.eve.clock_ppm", acts."""
    lists = {"switched_off": settings.switched_off}
    if key.startswith(tuple(_MAIN_RADIO_OF)):
        lists["switched_off_in_named_radios"] = settings.switched_off_in_named_radios
    for list_key, impairments in lists.items():
        for impairment in impairments:
            if _as_main_key(key) in _keys_of(impairment):
                return f'sim.{list_key} holds "{impairment}"'
    return (
        why_not_modelled(settings, key)
        or _what_is_absent(settings, key, equipment)
        or _what_it_lacks(settings.without(), key, equipment)
    )


def why_not_modelled(settings: SimSettings, key: str) -> str | None:
    """None unless `key` describes something that this kind of channel does not have."""
    if (channel := _channel_in_place_of_room(settings)) is None:
        return None
    key = _as_main_key(key)
    if settings.channel.at_panel:
        is_idle = key in ("tx.position_m", *_WALK_KEYS) or key.startswith("room.")
        return f"the channel is {channel}, which has a mast and no room" if is_idle else None
    if key in _ROOM_KEYS or key.startswith("room."):
        return f"the channel is {channel}, which models no room, positions or panel geometry"
    if key in _ANTENNA_KEYS and settings.channel.scenario is None:
        return f"the channel is {channel}, which models no antennas"
    return why_panel_is_idle(settings) if key in _SWITCHING_KEYS else None


def why_panel_is_idle(settings: SimSettings) -> str | None:
    """None if the pattern changes the channel."""
    if not settings.panel.present:
        return _CARRIED_OUT
    channel = _channel_in_place_of_room(settings)
    if channel is None or settings.channel.at_panel or any(map(any, settings.channel.element_responses)):
        return None
    return f"the channel is {channel}, and no path of it passes the panel"


def why_nothing_to_switch_off(settings: SimSettings, impairment: Impairment, equipment: Equipment) -> str | None:
    """None if the bench would be another one without `impairment`."""
    absent = settings.without(impairment)
    changed = [key for key in _keys_on_bench(impairment, equipment) if _value(settings, key) != _value(absent, key)]
    reasons = [why_idle(settings, key, equipment) for key in changed] or ["the rig's keys state no such impairment"]
    return reasons[0] if all(reasons) else None


def _as_main_key(key: str) -> str:
    """A named radio's key follows the rules of the same key of tx or rx."""
    group, *rest = key.split(".")
    return f"{_MAIN_RADIO_OF[group]}.{rest[1]}" if group in _MAIN_RADIO_OF and len(rest) == 2 else key


def _keys_of(impairment: Impairment) -> list[str]:
    return [f"{table}.{key}" for table, values in NEUTRAL_VALUES[impairment].items() for key in values]


def _keys_on_bench(impairment: Impairment, equipment: Equipment) -> Iterator[str]:
    """With those of the named radios, and without those of an analyser or a converter that is not there."""
    for key in _keys_of(impairment):
        table, _, name = key.partition(".")
        if table in MAIN_PAIR:
            group = "transmitters" if table == "tx" else "receivers"
            for radio, keys in getattr(equipment, group).items():
                if keys.converter or not name.startswith("converter_lo_"):
                    yield key if radio == table else f"{group}.{radio}.{name}"
        elif table != "analyser" or equipment.has_instruments:
            yield key


def _table(settings: SimSettings, path: str) -> Any:
    """The values in force in a table such as "panel" or "receivers.eve"."""
    group, _, radio = path.partition(".")
    if group in _MAIN_RADIO_OF:
        return (transmitter_truth if group == "transmitters" else receiver_truth)(settings, radio)
    return getattr(settings.without(), path)


def _value(settings: SimSettings, key: str) -> Any:
    path, _, name = key.rpartition(".")
    return getattr(_table(settings, path), name)


def _channel_in_place_of_room(settings: SimSettings) -> str | None:
    channel = settings.without().channel
    if channel.cable_loss_db is not None:
        return "a cable"
    if channel.is_stated:
        return "a stated one, as a twin's is"
    return None if channel.scenario is None else "a TR 38.901 link"


def _what_is_absent(settings: SimSettings, key: str, equipment: Equipment) -> str | None:
    table, _, name = _as_main_key(key).partition(".")
    if table == "panel" and equipment.layout is None:
        return "this rig has no panel"
    if table == "panel" and not settings.panel.present and name not in ("present", "update_s"):
        return _CARRIED_OUT
    if table not in MAIN_PAIR:
        return None
    radio = key.split(".")[-2]
    keys = (equipment.transmitters if table == "tx" else equipment.receivers).get(radio)
    if keys is None:
        serves_analyser = equipment.has_instruments and name in _ANALYSERS_ANTENNA
        return None if serves_analyser else f"this rig has no radio {radio}"
    return f"{radio} has no converter" if name.startswith("converter_lo_") and keys.converter is None else None


def _what_it_lacks(settings: SimSettings, key: str, equipment: Equipment) -> str | None:
    """Some keys only shape what another key turns on."""
    path, _, name = key.rpartition(".")
    key, room = _as_main_key(key), settings.room
    if name == "phase_noise_bandwidth_hz" and not _table(settings, path).phase_noise_deg:
        return f"sim.{path}.phase_noise_deg is 0, or switched off"
    if name == "gain_drift_period_s" and not _table(settings, path).gain_drift_db:
        return f"sim.{path}.gain_drift_db is 0, or switched off"
    if name in _WALK_SHAPING and not _table(settings, path).waypoints_m:
        return f"sim.{path}.waypoints_m is empty, so the antenna stands still"
    if key == "tx.smoothness" and _table(settings, path).saturation_dbm == _LINEAR_SATURATION_DBM:
        return "the amplifier does not compress"
    if key in _NOISE_KEYS and not _table(settings, path).noise:
        return "the receiver's noise is off"
    if key == "analyser.noise_floor_db" and not settings.analyser.noise:
        return "the analyser's noise is off"
    if path == "panel" and equipment.layout is not None:
        model = reflection_model(settings.panel, equipment.layout, equipment.frequency_hz)
        if name == "reflection" and model == "stated":
            return "the panel's table states its reflections"
        if name == "resonance_shift_hz" and model != "opensourceris":
            return f"a panel with {model} reflections has no resonance"
        if name.startswith("coupling_") and model == "ideal":
            return "a panel with ideal reflections has no coupling"
        rows, columns = equipment.layout.tile_shape
        if name in ("coupling_in_column", "row_delay_s") and rows == 1:
            return "the panel has one row"
        if name == "coupling_in_row" and columns == 1:
            return "the panel has one column"
        if name == "settling_shape" and not settings.panel.settling_s:
            return "sim.panel.settling_s is 0, or switched off"
    if key in ("room.wall_loss_db", "room.floor_loss_db", "room.bounces") and room.walls_m is None:
        return "the room has no walls"
    if key in ("room.scatterers", "room.size_m") and room.scatterer_positions_m:
        return "sim.room.scatterer_positions_m places the scatterers"
    if key in ("room.size_m", "room.scatterer_cross_section_m2") and not (
        room.scatterers or room.scatterer_positions_m
    ):
        return "the room has no scatterers"
    return None
