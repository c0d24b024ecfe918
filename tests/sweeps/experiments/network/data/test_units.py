"""Numbers with units, durations and dates, in training and in prediction."""

from datetime import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lrtrain import InputError
from tests.sweeps.experiments.network.data.helpers import (
    assert_same_values,
    get_input_names,
    load_clean_frame,
    read_data,
    read_new_inputs,
    write_csv,
)

PATTERNS = [
    *("{}kg", "¥{}", "CHF {}", "{} €", "R${}", "{}%", "{} m/s²", "{}µg/m3", "{} kilograms"),
    *("₹ {}", "{}円", "kr {}", "{}furlongs", '{}"'),
]


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("digits", [0, 2])
def test_one_unit_throughout_gives_the_clean_data(pattern, digits):
    clean = load_clean_frame().round(digits)
    formatted = {
        name: clean[name].map("{:g}".format).map(pattern.format) for name in ("temp", "yield")
    }
    assert (
        read_data(write_csv(clean.assign(**formatted))).data_digest == read_data(clean).data_digest
    )


def test_currency_values_may_have_signs_and_separators():
    frame = pd.DataFrame({"cost": ["-$1,200.50", "$-3.25", "$.5", None], "y": [1.5, 2, 3, 5]})
    np.testing.assert_array_equal(read_data(frame, "y").x[:, 0], [-1200.5, -3.25, 0.5, np.nan])


@pytest.mark.parametrize("cell", ["141lb", "64.6", "64.6g", "$64.6"])
def test_mixed_units_are_rejected(cell):
    frame = load_clean_frame()
    frame["temp"] = frame.temp.map("{}kg".format)
    frame.loc[5, "temp"] = cell
    with pytest.raises(InputError, match=r"row 6, column 'temp'.* not in the unit 'kg'"):
        read_data(frame)


@pytest.mark.parametrize("pattern", ["'{}'", "{} ± 0.{}", "≈{}"])
def test_unreadable_measurements_are_not_omitted_as_ids(pattern):
    frame = load_clean_frame()
    frame["temp"] = [pattern.format(value, index) for index, value in enumerate(frame.temp)]
    with pytest.raises(InputError, match="row 1, column 'temp'"):
        read_data(frame)


@pytest.mark.parametrize(
    "levels",
    [["1st", "2nd", "3rd"], ["2WD", "4WD"], ["1:10", "1:20"], ["v1.2", "v1.3"], ["3G", "4G"]],
)
def test_labels_with_digits_stay_categories(levels):
    data = read_data(load_clean_frame().assign(run=np.resize(levels, 80)))
    assert data.description.inputs[0].levels == levels


def test_prediction_requires_the_training_unit():
    data = read_data("unit-in-cells.csv")
    for cell in ("50°C", "50 °C", 50):
        assert read_new_inputs(pd.DataFrame({"temp": [cell], "bar": 2}), data).tolist() == [[50, 2]]
    with pytest.raises(InputError, match="is in '°F', but the model was fitted on values in '°C'"):
        read_new_inputs(pd.DataFrame({"temp": ["50°F"], "bar": 2}), data)


@pytest.mark.parametrize(
    "cell", ["2024-05-01", pd.Timestamp("2024-05-01"), pd.Timedelta(seconds=47), "0:00:47", "5%"]
)
def test_numeric_input_rejects_other_kinds_of_value(cell):
    with pytest.raises(InputError, match=r"row 1, column 'temp'.* fitted on plain numbers"):
        read_new_inputs(pd.DataFrame({"temp": [cell], "bar": 2}), read_data("clean.csv"))


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations_are_seconds_in_every_storage_unit(unit):
    frame = pd.DataFrame({"hold": pd.to_timedelta([47, 90_061, None], "s").as_unit(unit)})
    frame["y"] = [1.5, 2, 4]
    frame.to_parquet("runs.parquet")
    for source in (frame, Path("runs.parquet"), write_csv(frame)):
        np.testing.assert_array_equal(read_data(source, "y").x[:, 0], [47, 90_061, np.nan])


@pytest.mark.parametrize(
    "cells",
    [
        ["0:21:16", "13:00:05"],
        ["21m 16s", "13h 5s"],
        ["PT21M16S", "PT13H5S"],
        ["12:21:16 AM", "1:00:05 PM"],
        [time(0, 21, 16), time(13, 0, 5)],
    ],
)
def test_written_durations_are_seconds(cells):
    data = read_data(pd.DataFrame({"hold": cells, "y": [1.5, 2]}), "y")
    assert data.x[:, 0].tolist() == [1276, 46_805]


def test_two_field_durations_are_valid_only_as_inputs():
    frame = load_clean_frame().assign(temp=[f"{n % 50}:{n % 60:02}" for n in range(80)])
    assert read_data(frame).x[:3, 0].tolist() == [0, 61, 122]
    with pytest.raises(InputError, match="may be h:mm or m:ss"):
        read_data(frame, "temp")
    frame.loc[7, "temp"] = "1:02:03"
    with pytest.raises(InputError, match="may be h:mm or m:ss"):
        read_data(frame)


def test_case_files_keep_their_inputs():
    assert_same_values(read_data("inner-diameter.csv"), read_data("clean.csv"))
    assert get_input_names(read_data("duration.csv")) == ["hold", "bar"]


def test_invalid_dates_are_rejected_only_if_they_are_used():
    with pytest.raises(InputError, match=r"row 42, column 'made'.*as a date.*likewise row 52"):
        read_data("bad-dates.csv", use=["made"])
    assert np.isnan(read_data("bad-dates.csv").time_columns[0].times).sum() == 2


def test_two_digit_years_are_read_as_a_spreadsheet_reads_them():
    frame = pd.DataFrame({"born": ["13/02/23", "13/02/55"], "y": [1.5, 2]})
    assert read_data(frame, "y", use=["born"]).x[:, 0].tolist() == [44970, 20133]
