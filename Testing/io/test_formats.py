import csv

from heartfit.io.formats import write_csv


def test_write_csv_escapes_formulas_but_not_negative_numbers(tmp_path):
    cells = ["-1.50", "-0,5", "-1+A1", "=1", "-", -2]
    write_csv(tmp_path / "table.csv", [{"cell": cell} for cell in cells])
    rows = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert [row["cell"] for row in rows] == ["-1.50", "-0,5", "'-1+A1", "'=1", "'-", "-2"]
