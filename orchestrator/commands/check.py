"""`consensor check`."""

from orchestrator.arguments import ScenarioName, Settings, overrides_from


def command(scenario: ScenarioName, settings: Settings = None) -> None:
    """Validate a scenario and say what a run would cost."""
    from orchestrator.experiment import Experiment
    from orchestrator.forecast import forecast
    from orchestrator.scenario import loading

    for line in forecast(Experiment(loading.load(scenario, overrides_from(settings)))):
        print(line)
