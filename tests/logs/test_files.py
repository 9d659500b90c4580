"""Every format gives the same run, and a damaged file gives an error, or whole rows and a warning."""

import shutil
from datetime import datetime, timedelta

import numpy as np
import pytest
import scipy.io

from commands import refusal, train
from log_files import FILES, PLAIN, ROWS, RUN, U, V, X, labview, workbook
from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.logs import flags
from rhoplan_training.episodes.logs.corpus import read_corpus


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, (write, _) in FILES.items():
        write(folder / name)
    return folder


def read(path, typed=PLAIN, **options):
    words = [word for word in typed if word != "--no-header"]
    given = {flag[2:]: value if flag == "--time" else [value] for flag, value in zip(*[iter(words)] * 2, strict=True)}
    return read_corpus([path], flags.log_options(**given, no_header=words != typed, **options), 1)


def assert_is_the_run(corpus, rows=ROWS):
    (episode,) = corpus.samples
    assert corpus.sample_period_s == 0.02
    np.testing.assert_array_equal(episode.observations, np.column_stack([X, V])[:rows])
    np.testing.assert_array_equal(episode.actions[:, 0], U[: rows - 1])


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_episode(files, name):
    corpus = read(files / name, FILES[name][1])
    assert_is_the_run(corpus)
    assert [warning for warning in corpus.warnings if "is taken as the clock" not in warning] == []


@pytest.mark.parametrize("name", [name for name in FILES if not name.endswith((".csv", ".dat"))])
@pytest.mark.parametrize("share", [0.002, 0.3, 0.61, 0.9])
def test_a_file_that_was_cut_off_gives_an_error_or_whole_rows_and_a_warning(files, tmp_path, name, share):
    (shutil.copytree if (files / name).is_dir() else shutil.copy)(files / name, path := tmp_path / name)
    file = max(path.iterdir(), key=lambda each: each.stat().st_size) if path.is_dir() else path
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    try:
        corpus = read(path, FILES[name][1])
    except RhoplanError as error:
        assert name in str(error)
        assert share < 0.3 or not name.endswith((".mcap", ".ulg", ".lvm"))
    else:
        assert_is_the_run(corpus, len(corpus.samples[0]) + 1)
        assert "cut off" in corpus.warnings[0] or "ends within" in corpus.warnings[0]


@pytest.mark.parametrize("name", ["run.xlsx", "level5.mat", "ros1.bag", "ros2.mcap", "run.ulg"])
def test_a_file_with_a_stretch_of_other_bytes_is_not_read_without_a_word(files, tmp_path, name):
    content = bytearray((files / name).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 300] = np.random.default_rng(0).bytes(300)
    (tmp_path / name).write_bytes(content)
    try:
        said = " ".join(read(tmp_path / name, FILES[name][1]).warnings)
    except RhoplanError as error:
        said = str(error)
    assert "damaged" in said


@pytest.mark.parametrize("name", FILES)
def test_each_format_is_refused_by_its_size_before_it_is_read(files, monkeypatch, name):
    monkeypatch.setattr("rhoplan_training.episodes.limits.MAX_VALUES", 800)
    assert "values, and the limit is 800" in refusal("rhoplan-train", "inspect", files / name, *FILES[name][1])


def test_a_folder_may_hold_several_formats(files, tmp_path):
    for name in ("run.xlsx", "run.lvm", "level4.mat"):
        shutil.copy(files / name, tmp_path)
    (tmp_path / "~$run.xlsx").write_bytes(b"\x05night\0\0")
    assert train("inspect", tmp_path, *PLAIN, "--json")["transitions"] == 3 * (ROWS - 1)


def test_a_sheet_is_named_where_several_have_data(tmp_path):
    workbook(path := tmp_path / "two.xlsx", ("Run 1", "Run 2"))
    assert "sheets 'Run 1', 'Run 2': choose one with --sheet" in refusal("rhoplan-train", "inspect", path, *PLAIN)
    assert train("inspect", path, *PLAIN, "--sheet", "run 2", "--json")["observation_max"][0] == pytest.approx(
        2 * X.max()
    )
    assert "It has: 'Notes', 'Run 1'" in refusal("rhoplan-train", "inspect", path, *PLAIN, "--sheet", "Run 3")


def test_a_workbooks_dates_pass_midnight_and_its_rows_keep_their_numbers(tmp_path):
    workbook(tmp_path / "a.xlsx", time=lambda time: datetime(2026, 3, 2, 23, 59, 58) + timedelta(seconds=time))
    assert_is_the_run(read(tmp_path / "a.xlsx"))
    workbook(tmp_path / "b.xlsx", time=lambda time: "soon" if time == 0.1 else time)
    with pytest.raises(RhoplanError, match="row 10, column 'time': 'soon'"):
        read(tmp_path / "b.xlsx")


@pytest.mark.parametrize("x_columns", ["No", "One", "Multi"])
@pytest.mark.parametrize("decimal", ".,")
def test_labviews_segments_are_joined_unless_a_gap_parts_them(tmp_path, x_columns, decimal):
    labview(path := tmp_path / "a.lvm", x_columns, (0, 100, 200), decimal=decimal)
    assert_is_the_run(read(path))
    labview(path, x_columns, (0, 100), gap=7, decimal=decimal)
    assert [len(episode) for episode in read(path).samples] == [99, 199]


def test_labviews_channels_at_different_rates_are_refused(tmp_path):
    labview(path := tmp_path / "a.lvm")
    path.write_text(path.read_text().replace("0.02\t0.02\t0.02", "0.02\t0.02\t0.1"))
    with pytest.raises(RhoplanError, match="'u' and 'x' were sampled at different times"):
        read(path)


def test_labviews_delta_x_for_values_written_one_at_a_time_is_no_clock(tmp_path):
    labview(path := tmp_path / "a.lvm")
    path.write_text(path.read_text().replace("0.02\t0.02\t0.02", "1\t1\t1").replace("300\t300\t300", "1\t1\t1"))
    assert read(path).sample_period_s is None
    assert "no Delta_X" in read(path).warnings[0]


def test_a_mat_file_names_the_arrays_that_do_not_fit(tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", RUN | {"short": U[:-1]})
    assert_is_the_run(read(path))
    with pytest.raises(RhoplanError, match="different lengths: 'x' 300, 'short' 299"):
        read(path, ["--observation", "x", "--action", "short"])
    with pytest.raises(RhoplanError, match=r"no array 'w'\. It has: 'time', 'x'"):
        read(path, ["--observation", "x", "--action", "w"])
