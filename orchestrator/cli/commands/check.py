"""`consensor check`."""

from orchestrator.cli.arguments import ScenarioName, Settings, overrides_from


def command(scenario: ScenarioName, settings: Settings = None) -> None:
    """Validate a scenario and say what a run would cost."""
    from orchestrator.core.dry_run import dry_run
    from orchestrator.core.experiment import Experiment
    from orchestrator.scenario import loading

    for line in dry_run(Experiment(loading.load(scenario, overrides_from(settings)))):
        print(line)
