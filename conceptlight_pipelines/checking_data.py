"""Reading the data as a fit would, to say what is there and what is wrong."""

from lightning import seed_everything

from conceptlight.encoders.choice import EncoderUnavailableError
from conceptlight.errors import InputError
from conceptlight.io.limits import SMALL, require_size
from conceptlight_pipelines.config.settings import Settings
from conceptlight_pipelines.dotcbm.settings import DOTCBMSettings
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
        _refuse_a_huge_concept_table(settings)
        catalog, found = data.survey(split := settings.corrected.new_split())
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


def _refuse_a_huge_concept_table(settings: Settings) -> None:
    """Before the images are read, which may take minutes. The table's other faults are reported beside theirs."""
    if isinstance(settings, DOTCBMSettings):
        path = settings.concept_set.table or settings.data.listing.catalog.concept_table
        if path and (path := path.expanduser()).is_file():
            require_size(path, path.stat().st_size, SMALL)
