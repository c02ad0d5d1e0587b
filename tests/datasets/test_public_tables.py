from pathlib import Path
from zipfile import ZipFile

import pytest
from making import write_table

from pneumokit.datasets.cases import Case, has_other_view
from pneumokit.datasets.patients import patient_in_name
from pneumokit.datasets.reading import film_finder
from pneumokit.datasets.reading.loading import load_cases
from pneumokit.errors import UsageError


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def understood(data, **options):
    return [(c.path.name, c.label, c.patient) for c in load_cases(data, **options).cases]


def test_cohens_collection_is_read_as_it_comes_and_its_classes_are_told(tmp_path, capsys):
    rows = [["patientid", "finding", "view", "modality", "folder", "filename", ""]]
    findings = ["Pneumonia/Viral/COVID-19", "Pneumonia", "No Finding", "todo", "Unknown"]
    for i, finding in enumerate(findings):
        touch(tmp_path, f"images/{i}.jpg", f"annotations/{i}.jpg")
        rows.append([i, finding, "L" if i == 1 else "AP Supine", "X-ray", "images", f"{i}.jpg", ""])
    write_table(tmp_path / "metadata.csv", rows)
    cases = load_cases(tmp_path, positive="Pneumonia").cases
    assert [(c.label, c.written_label, has_other_view(c)) for c in cases] == [
        ("Pneumonia", findings[0], False),
        ("Pneumonia", findings[1], True),
        ("no Pneumonia", findings[2], False),
    ]
    assert capsys.readouterr().err.splitlines()[1:] == [
        "  Pneumonia: 'Pneumonia/Viral/COVID-19' (1), 'Pneumonia' (1)",
        "  no Pneumonia: 'No Finding' (1)",
        "  left out: 'todo' (1), 'Unknown' (1)",
    ]


def test_covidx_is_read_without_a_header(tmp_path):
    touch(tmp_path, "train/a.jpg", "train/b.png")
    (tmp_path / "t.txt").write_text("5 a.jpg negative cohen\nCOVID 12 b.png positive sirm \n")
    assert understood(tmp_path / "t.txt") == [
        ("a.jpg", "negative", "5"),
        ("b.png", "positive", "COVID 12"),
    ]


@pytest.mark.parametrize(
    "text",
    ["a.jpg ill\nb.png well\n", "a.jpg,ill\nb.png,well", "file label\na.jpg ill\nb.png well"],
)
def test_paths_and_labels_need_no_commas_and_no_header(tmp_path, text):
    touch(tmp_path, "a.jpg", "b.png")
    (tmp_path / "t.txt").write_text(text)
    assert understood(tmp_path / "t.txt") == [("a.jpg", "ill", ""), ("b.png", "well", "")]


@pytest.mark.parametrize("text", ["7 a.jpg train ill\n", "a.jpg,7,ill\n", "ill;a.jpg;7\n"])
def test_other_columns_without_a_header_are_not_guessed(tmp_path, text):
    (tmp_path / "t.txt").write_text(text)
    with pytest.raises(UsageError, match="no header row"):
        load_cases(tmp_path / "t.txt")


def test_a_study_is_its_one_film_and_several_films_are_not_guessed(tmp_path):
    rows = [["subject_id", "study_id", "Pneumonia"], [100, 1, "1.0"], [101, 1, ""], [102, 1, ""]]
    table = write_table(tmp_path / "t.csv", rows)
    with pytest.raises(UsageError, match="a row for each study"):
        load_cases(table, positive="Pneumonia")
    touch(tmp_path, "files/p10/p100/s1/a.jpg", "files/p10/p101/s1/b.jpg")
    assert understood(table, positive="Pneumonia") == [
        ("a.jpg", "Pneumonia", "100"),
        ("b.jpg", "no Pneumonia", "101"),
    ]
    assert load_cases(table, positive="Pneumonia").skipped[0].failed
    touch(tmp_path, "files/p10/p101/s1/lateral.jpg")
    with pytest.raises(UsageError, match="line 3 has 2 films"):
        load_cases(table, positive="Pneumonia")


@pytest.mark.parametrize(
    ("folder", "top"),
    [
        ("CheXpert-v1.0-small", "CheXpert-v1.0-small"),
        ("archive", "CheXpert-v1.0-small"),
        ("archive", "D:/data/CheXpert-v1.0-small"),
    ],
)
def test_chexpert_is_read_in_linear_time_in_any_folder(tmp_path, monkeypatch, folder, top):
    names = [f"train/patient{i:05}/study1/view1_frontal.jpg" for i in range(200)]
    touch(tmp_path / folder, *names[1:])
    rows = [["Path", "Pneumonia"], *([f"{top}/{name}", i % 2] for i, name in enumerate(names))]
    table = write_table(tmp_path / folder / "train.csv", rows)
    folded, real = [], film_finder._folded
    monkeypatch.setattr(film_finder, "_folded", lambda parts: folded.append(1) or real(parts))
    collection = load_cases(table, positive="Pneumonia")
    assert [case.path for case in collection.cases] == [table.parent / n for n in names[1:]]
    assert [item.failed for item in collection.skipped] == [True]
    assert len(folded) < 5 * len(names)


@pytest.mark.parametrize(
    ("columns", "modality", "other"),
    [
        ({"frontal/lateral": "Lateral", "view": ""}, "", True),
        ({"projection": "L"}, "", True),
        ({"view": "LL"}, "X-ray", True),
        ({"view": "AP oblique"}, "", True),
        ({"view": "Axial"}, "X-ray", True),
        ({"view": "Axial"}, "CT", False),
        ({"view": "PA and lateral"}, "", False),
        ({"projection": "AP_horizontal", "side": "L"}, "", False),
        ({"view": ""}, "", False),
    ],
)
def test_a_table_tells_which_x_rays_are_not_frontal(columns, modality, other):
    assert has_other_view(Case(Path("a.png"), "", columns=columns, modality=modality)) == other


def test_the_middle_number_of_a_mendeley_name_is_the_patient():
    names = ["BACTERIA-1135262-0004.jpeg", "NORMAL-28501-0001.jpeg", "Normal-12.png"]
    assert [patient_in_name(Path(name)) for name in names] == ["1135262", "28501", ""]


def test_only_the_positive_findings_boxes_are_kept(tmp_path):
    touch(tmp_path, "a.png", "b.png", "c.png")
    rows = [
        ["path", "label", "x", "y", "width", "height"],
        ["a.png", "Mass", 1, 1, 5, 5],
        ["a.png", "Pneumonia", 2, 2, 5, 5],
        ["a.png", "Pneumonia/Viral", 3, 3, 5, 5],
        ["b.png", "Mass", 4, 4, 5, 5],
        ["c.png", "Mass|Pneumonia", 5, 5, 5, 5],
    ]
    cases = load_cases(write_table(tmp_path / "t.csv", rows), positive="Pneumonia").cases
    assert [case.boxes for case in cases] == [((2, 2, 5, 5), (3, 3, 5, 5)), (), ()]
    cases = load_cases(
        write_table(tmp_path / "t.csv", rows[:3:2] + rows[4:5]), positive="Mass"
    ).cases
    assert [case.boxes for case in cases] == [(), ((4, 4, 5, 5),)]


def test_a_cell_merged_in_an_ods_file_counts_in_each_row(tmp_path):
    def cell(text, extra=""):
        return f'<table:table-cell office:value-type="string" {extra}><text:p>{text}</text:p></table:table-cell>'  # noqa: E501

    rows = [
        cell("patient") + cell("path") + cell("label"),
        cell("P1", 'table:number-rows-spanned="2"') + cell("a.png") + cell("ill"),
        "<table:covered-table-cell/>"
        + cell("b.png")
        + cell("ill", 'table:number-rows-spanned="2"'),
        "<table:table-cell/>" + cell("c.png") + "<table:covered-table-cell/>",
    ]
    indent = '<table:table-cell table:number-columns-repeated="2"/>'
    body = f'<table:table-row table:number-rows-repeated="3">{indent}</table:table-row>'
    body += "".join(f"<table:table-row>{indent}{row}</table:table-row>" for row in rows)
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with ZipFile(tmp_path / "t.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Films">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    touch(tmp_path, "a.png", "b.png", "c.png")
    assert understood(tmp_path / "t.ods") == [
        ("a.png", "ill", "P1"),
        ("b.png", "ill", "P1"),
        ("c.png", "ill", ""),
    ]
