import openpyxl
import pytest
from making import save, texture, write_table

from pneumokit.datasets.reading.loading import load_cases
from pneumokit.errors import UsageError

CLEAN = "path,label,patient,split\nfilms/a.png,normal,007,train\nfilms/é.png,pneumonia,7,test\n"


@pytest.fixture
def folder(tmp_path):
    for name in "aébc":
        save(tmp_path / "films" / f"{name}.png", texture(0))
    return tmp_path


def understood(table, **options):
    cases = load_cases(table, **options).cases
    return [(case.path.name, case.label, case.patient, case.split) for case in cases]


EXPECTED = [("a.png", "normal", "007", "train"), ("é.png", "pneumonia", "7", "test")]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
        ("Chest films, 2020,,\n,,,\n" + CLEAN.replace("\n", "\n\n,,,\n")).encode(),
        CLEAN.replace(",", " , ").encode(),
        CLEAN.replace("\n", ",,\n").encode(),
        CLEAN.replace("path,label,patient", "File Name,LABEL,Patient_ID")
        .replace("test", "Testing")
        .encode(),
        CLEAN.replace("films/", "films\\").encode(),
        CLEAN.replace("films/", "C:\\Users\\me\\FILMS\\").encode(),
        CLEAN.replace("films/", "").replace(".png", "").encode(),
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(folder, content):
    (folder / "t.csv").write_bytes(content)
    assert understood(folder / "t.csv") == EXPECTED


def test_a_workbook_is_read_from_whichever_sheet_has_the_table(folder):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study", "none"])
    sheet = book.create_sheet()
    for row in (["Title"], [], *(line.split(",") for line in CLEAN.splitlines())):
        sheet.append([7 if cell == "7" else cell for cell in row])
    book.save(folder / "t.xlsx")
    assert understood(folder / "t.xlsx") == EXPECTED


def test_a_cell_merged_over_several_rows_counts_in_each(tmp_path):
    book = openpyxl.Workbook()
    for row in ([], [None, "patient", "label", "path"], [None, "P1", "normal"], [], [None, "P2"]):
        book.active.append(row)
    for number in range(3):
        book.active[f"D{number + 3}"] = save(tmp_path / f"{number}.png", texture(number)).name
    for cells in ("B3:B4", "C3:C5", "F3:F5", "B20:C30"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    found = [(case.patient, case.label) for case in load_cases(tmp_path / "t.xlsx").cases]
    assert found == [("P1", "normal"), ("P1", "normal"), ("P2", "normal")]


def test_other_column_names_are_listed_and_then_named_by_option(folder):
    (folder / "t.csv").write_text(CLEAN.replace("path,label", "Bild,Befund"))
    with pytest.raises(UsageError, match="Bild, Befund, patient, split"):
        load_cases(folder / "t.csv")
    assert understood(folder / "t.csv", columns={"path": "bild", "label": "Befund"}) == EXPECTED


@pytest.mark.parametrize("written", ["gone/b.png", "/gone/b.png", "C:\\gone\\b.png"])
def test_a_missing_film_is_named_and_never_replaced_by_a_namesake(folder, written):
    save(folder / "b.png", texture(1))
    rows = [["path", "label"], ["films/a.png", "normal"], [written, "pneumonia"]]
    collection = load_cases(write_table(folder / "t.csv", rows))
    assert [case.path.name for case in collection.cases] == ["a.png"]
    assert [(item.failed, item.path) for item in collection.skipped] == [
        (True, str(folder / written))
    ]


def test_a_bare_name_that_two_films_share_is_not_guessed(folder):
    save(folder / "more" / "a.png", texture(1))
    rows = [["path", "label"], ["a.png", "normal"], ["b.png", "normal"]]
    assert "several files" in load_cases(write_table(folder / "t.csv", rows)).skipped[0].reason


def test_the_rsna_download_is_read_as_it_comes(tmp_path):
    for name in ("0a-1", "0b-2"):
        save(tmp_path / "stage_2_train_images" / f"{name}.dcm", texture(0), format="PNG")
    save(tmp_path / "stage_2_test_images" / "0c-3.dcm", texture(0), format="PNG")
    (tmp_path / "stage_2_train_labels.csv").write_text(
        "patientId,x,y,width,height,Target\n0a-1,,,,,0\n0b-2,1.0,2.0,3.0,4.0,1\n0b-2,5,6,7,8,1\n"
    )
    assert [(c.label, c.patient, c.boxes) for c in load_cases(tmp_path).cases] == [
        ("no pneumonia", "", ()),
        ("pneumonia", "", ((1, 2, 3, 4), (5, 6, 7, 8))),
    ]


def test_nih_findings_need_the_positive_one_named(folder):
    (folder / "Data_Entry_2017.csv").write_text(
        "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,View Position,"
        "OriginalImage[Width,Height],\n"
        "a.png,Effusion|Pneumonia,0,1,058Y,AP,9,9\nb.png,No Finding,0,2,3,PA,9,9\n"
        "c.png,Mass,1,2,3,PA,9,9\n"
    )
    with pytest.raises(UsageError, match="--positive"):
        load_cases(folder)
    cases = load_cases(folder, positive="pneumonia").cases
    assert [case.label for case in cases] == ["Pneumonia", "no Pneumonia", "no Pneumonia"]
    assert (cases[0].patient, cases[0].columns["view"]) == ("1", "AP")


def test_chexperts_uncertain_films_are_left_out_and_counted(tmp_path):
    rows = [["Path", "Edema", "Pneumonia"]]
    for number, value in enumerate(["1.0", "0.0", "", "-1.0"]):
        path = f"CheXpert-v1.0/train/patient0000{number}/study1/view1_frontal.jpg"
        save(tmp_path / path, texture(0))
        rows.append([path, "1.0", value])
    table = write_table(tmp_path / "CheXpert-v1.0" / "train.csv", rows)
    with pytest.raises(UsageError, match="--positive"):
        load_cases(table)
    collection = load_cases(table, positive="Pneumonia")
    assert [(c.label, c.patient[-1]) for c in collection.cases] == [
        ("Pneumonia", "0"),
        ("no Pneumonia", "1"),
        ("no Pneumonia", "2"),
    ]
    assert [item.reason for item in collection.skipped] == ["its label is uncertain"]


@pytest.mark.parametrize(
    ("header", "cell", "message"),
    [
        ("split", "fold 3", "line 2: the split"),
        ("boxes", "[[1, 2]]", "line 2: boxes"),
        ("label", "x", "two columns"),
    ],
)
def test_a_cell_that_cannot_be_understood_is_named(folder, header, cell, message):
    table = write_table(folder / "t.csv", [["path", "label", header], ["films/a.png", "x", cell]])
    with pytest.raises(UsageError, match=message):
        load_cases(table)


def test_a_mistyped_column_is_not_replaced_by_a_usual_one(tmp_path):
    save(tmp_path / "a.png", texture(0))
    table = write_table(tmp_path / "t.csv", [["path", "label", "consensus"], ["a.png", "x", "y"]])
    with pytest.raises(UsageError, match="Did you mean 'consensus'"):
        load_cases(table, columns={"label": "concensus"})


def test_a_whole_path_finds_its_film_however_its_accents_are_composed(folder):
    rows = [["path", "label"], [folder / "films" / "e\u0301.png", "normal"]]
    assert len(load_cases(write_table(folder / "t.csv", rows)).cases) == 1


@pytest.mark.parametrize("written", ["/", ".", "..\\"])
def test_a_stray_slash_or_dot_is_not_taken_for_a_series_folder(folder, written):
    rows = [["path", "label"], ["films/a.png", "normal"], [written, "pneumonia"]]
    collection = load_cases(write_table(folder / "t.csv", rows))
    assert (len(collection.cases), collection.skipped[0].failed) == (1, True)
