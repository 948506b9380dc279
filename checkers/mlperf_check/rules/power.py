"""Rules on what goes with a power measurement."""

from collections.abc import Iterator

from mlperf_check import layout
from mlperf_check.power import RUN_FILES, SESSION_FILES, PowerRun
from mlperf_check.rules.hygiene import unexpected
from mlperf_check.rules.registry import Problem, power_rule

POWER = "Power Measurement"

FIELDS = (
    *("boot_firmware_version", "management_firmware_version", "other_hardware", "filesystem"),
    *("disk_controllers", "disk_drives", "network_speed_mbit", "number_of_type_nics_installed"),
    *("nics_enabled_connected", "nics_enabled_firmware", "nics_enabled_os"),
    *("power_management", "power_supply_details", "power_supply_quantity_and_rating_watts"),
)


@power_rule("POW001", "Submission Rules 5.6.3", "Remove it.", official=True)
def exact_files(power: PowerRun) -> Iterator[Problem]:
    """run_1, ranging and power hold their files and nothing else, and give a power figure."""
    files, place = power.result.files, power.result.dir
    runs = (*RUN_FILES, layout.ACCURACY_LOG)
    folders = {place.performance: RUN_FILES, place.ranging: RUN_FILES, place.power: SESSION_FILES}
    for folder in folders:
        yield from unexpected(files, folder, SESSION_FILES if folder == place.power else runs)
    for folder, names in folders.items():
        for name in names:
            files.require(f"{folder}/{name}")
    power.figure()


@power_rule("POW010", "Submission Rules 5.7", "List the system's power supplies.", official=True)
def nameplate(power: PowerRun) -> Iterator[Problem]:
    """From v6.1, a measured system gives the capacity of its power supplies.

    That is system_power_capacity, or a file <system>_power.yaml. Giving neither is a warning.
    """
    system = power.result.system
    if power.result.round.nameplate_power and power.design_watts() is None:
        path = system.submitter.dir.nameplate(system.id)
        yield Problem("There is no nameplate power.", path, severity="warning", official=False)


@power_rule(
    "POW011", f"{POWER} 6.3 and 6.4", "Add it beside the result's README.", severity="warning"
)
def documented(power: PowerRun) -> Iterator[Problem]:
    """A power result has an analyzer table and its power settings, there or in a folder above."""
    files, config = power.result.files, power.result.dir.config
    folders = [config.rsplit("/", up)[0] for up in range(4)]
    found = {n.partition(".")[0] for f in folders for n, size in files.names(f).items() if size}
    missing = [f"{name}.md" for name in ("analyzer_table", "power_settings") if name not in found]
    if missing:
        yield Problem(f"There is no {' or '.join(missing)}.", config)


@power_rule("POW012", f"{POWER} 6.1", "Add them.", severity="warning")
def described(power: PowerRun) -> Iterator[Problem]:
    """The description of a measured system has the power fields."""
    file = power.result.system.description
    if missing := [field for field in FIELDS if field not in file.data]:
        yield Problem(f"These power fields are missing: {', '.join(missing)}.", file.path)
