import pytest

from heartfit.myocardium.cmrep.atoms import Atoms


@pytest.fixture(scope="module")
def template(priors):
    return Atoms(priors.skeleton, priors.template)
