"""The round that `nox -s full_length` plays, as a rehearsal."""

import pytest

from tests.full_length.play import files_of, play
from tests.full_length.team import Team


@pytest.mark.whole_campaign
def test_a_team_reruns_joins_and_answers_an_objection(tmp_path):
    with Team(tmp_path, is_full_length=False).at_work() as team:
        last = play(team)
    assert "closed/Test/REHEARSAL.md" in files_of(last)
