"""Reading the data as a fit would, to say what is there and what is wrong."""

from lightning import seed_everything

from conceptlight.encoders.choice import EncoderUnavailableError
from conceptlight.errors import InputError
from conceptlight_pipelines.config.settings import Settings
from conceptlight_pipelines.methods import pipeline_of
from datamodules.catalog import Catalog
from datamodules.checks import file_checks, problems
from datamodules.checks.problems import Problem


def check_data(settings: Settings) -> tuple[Catalog, list[Problem]]:
    """The images in their splits, which `settings.data` then serves, and their problems, the fatal ones first."""
    seed_everything(settings.seed_everything, verbose=False)
    data, catalog, found = settings.data, Catalog([], []), list[Problem]()
    try:
        data.prepare_data()
        catalog, found = data.survey(split := data.new_split())
        data.use(catalog, split)
        found += problems.of_alpha(catalog, settings.conformal.alpha)
        found += file_checks.of_the_files(catalog.samples, data.listing.scan)
        if not any(problem.fatal for problem in found):
            pipeline_of(settings).check()
    except EncoderUnavailableError as error:  # The data may well be checked where fit will not run.
        found.append(Problem("encoder_unavailable", False, str(error)))
    except InputError as error:
        found.append(Problem("bad_input", True, str(error)))
    return catalog, sorted(found, key=lambda problem: not problem.fatal)
