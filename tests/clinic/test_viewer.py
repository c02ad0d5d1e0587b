import re
import shutil
import zipfile
from contextlib import contextmanager

import pytest
from clinic_making import film, needs, started
from making import chest, ct_slices, phantom, save, save_dicom, save_series, texture
from playwright.sync_api import expect, sync_playwright
from ungated import ungated_model

import pneumokit

pytestmark = needs("chromium")
MARKUP = "<img src=x onerror=alert(1)>.png"
expect.set_options(timeout=30_000)


@contextmanager
def viewer(folder, *options, by_link=True):
    """The page in Chromium. It must raise no error, and ask no other server for anything."""
    arguments = ["serve", "--port", 0, "--feedback", folder / "feedback.sqlite", *options]
    with started(folder / "log", *arguments) as server, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page, faults, address = browser.new_page(), [], f"http://127.0.0.1:{server.port}/"
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request", lambda r: r.url.startswith((address, "data:", "blob:")) or faults.append(r)
        )
        page.on("request", lambda r: "token" in r.url and faults.append(r))
        link = re.search(r"viewer is at (\S+)", (folder / "log").read_text())[1]
        page.link = link
        page.goto(link if by_link else address)
        yield page
        assert not faults
        expect(page.locator("#fault")).to_be_empty()


def picture(page):
    return page.evaluate("document.getElementById('canvas').toDataURL()")


@pytest.fixture
def films(tmp_path):
    clouded = chest().astype(float)
    clouded[150:380, 60:200] = 0.4 * clouded[150:380, 60:200] + 110
    save(tmp_path / "films/b.png", clouded.astype("u1"))
    save_dicom(tmp_path / "films/a.dcm", film(chest().astype("u2") * 9))
    save(tmp_path / "films" / MARKUP, texture(0, 300))
    (tmp_path / "films/notes.txt").write_text("no film")
    (tmp_path / "films/broken.png").write_text("no film")
    return tmp_path / "films"


def test_a_folder_becomes_a_worklist_that_is_read_by_keyboard(films, bundled, tmp_path):
    with viewer(tmp_path) as page:
        expect(page.locator("#notice")).to_contain_text("not a medical device")
        assert "token" not in page.url
        page.locator("#folder").set_input_files(films)
        expect(page.locator("#progress")).to_have_text("Results: 4. Skipped as not films: 1.")
        expect(page.locator(".film")).to_have_count(4)
        scored = [p for p in bundled.predict(films) if p.label]
        first, second = sorted(scored, key=lambda p: -p.probabilities["pneumonia"])
        rows = page.locator(".film:not(.refused) .name").all_text_contents()
        assert rows == [f"films/{p.path.split('/')[-1]}" for p in (first, second)]
        expect(page.locator(".refused.film", has_text=MARKUP)).to_contain_text("does not look like")
        expect(page.locator("#predicted")).to_have_text(first.label)
        expect(page.locator("#corner-right")).to_contain_text("Zoom")

        seen = [picture(page)]
        for key in ("+", "Shift+ArrowLeft", "]", ".", "h"):
            page.keyboard.press(key)
            assert picture(page) not in seen, key
            seen.append(picture(page))
        page.keyboard.press("h")
        page.keyboard.press("r")
        assert picture(page) == seen[0]
        page.mouse.move(600, 300)
        page.mouse.wheel(0, -100)
        expect(page.locator("#corner-right")).to_contain_text("Zoom 1.1")

        page.keyboard.press("a")
        expect(page.locator("#given")).to_contain_text(f"Saved as {first.label}")
        page.keyboard.press("1")
        expect(page.locator(".film[aria-selected=true]")).to_contain_text(
            "corrected to no pneumonia"
        )
        page.keyboard.press("ArrowDown")
        expect(page.locator("#corner-left")).not_to_have_text(rows[0])
        page.get_by_role("button", name="Feedback (1)").click()
        with page.expect_download() as download:
            page.get_by_role("button", name="Export").press("Enter")
        assert b",no pneumonia," in zipfile.ZipFile(download.value.path()).read("labels.csv")
        page.get_by_role("button", name="Delete", exact=True).click()
        expect(page.locator("#feedback-count")).to_have_text("0")
        expect(page.locator("#worklist")).not_to_contain_text("corrected")


def test_a_dropped_series_opens_at_its_worst_slice_and_scrolls(ct_run, tmp_path):
    folder = save_series(tmp_path / "series", ct_slices(phantom(80, lesion=[2])))
    with viewer(tmp_path, "--model", ct_run.model, "--token", "x" * 16) as page:
        page.get_by_label("token").fill("x" * 16)
        page.keyboard.press("Enter")
        expect(page.locator("#model")).to_contain_text("for CT")
        drag = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
        browser = page.context.new_cdp_session(page)
        for step in ("dragEnter", "dragOver", "drop"):
            browser.send(
                "Input.dispatchDragEvent", {"type": step, "x": 600, "y": 300, "data": drag}
            )
        expect(page.locator(".film")).to_contain_text("12 slices")
        expect(page.locator("#corner-right")).to_contain_text("Slice 3 of 12")
        page.keyboard.press("ArrowRight")
        expect(page.locator("#corner-right")).to_contain_text("Slice 4 of 12")
        page.mouse.move(600, 300)
        page.mouse.wheel(0, 100)
        expect(page.locator("#corner-right")).to_contain_text("Slice 5 of 12")


def test_without_the_link_films_are_scored_and_an_answer_asks_for_the_token(tmp_path):
    with viewer(tmp_path, by_link=False) as page:
        expect(page.locator("#model")).to_contain_text("bundled")
        page.locator("#files").set_input_files(save(tmp_path / "a.png", chest()))
        expect(page.locator("#corner-right")).to_contain_text("Zoom")
        page.keyboard.press("a")
        page.get_by_label("token").fill(page.link)
        page.keyboard.press("Enter")
        expect(page.locator("#feedback-count")).to_have_text("1")


def test_a_probability_just_below_the_threshold_reads_as_below_it(bundled, tmp_path):
    path = save(tmp_path / "a.png", chest())
    threshold = bundled.predict(path).probabilities["pneumonia"] + 1e-5
    model = ungated_model(tmp_path / "close.onnx", threshold=threshold)
    with viewer(tmp_path, "--model", model) as page:
        expect(page.locator("#model")).to_contain_text("close")
        page.locator("#files").set_input_files(path)
        expect(page.locator("#predicted")).to_have_text("no pneumonia")
        shown, least = re.findall(r"([\d.]+)%", page.locator("#probabilities").inner_text())
        assert float(shown) < float(least)
        expect(page.locator(".film b")).to_have_text(f"{shown}%")


def test_a_model_of_two_diseases_clears_no_film_and_does_not_speak_of_pneumonia(tmp_path):
    model = ungated_model(tmp_path / "kinds.onnx", classes=("bacterial", "viral"), threshold=1)
    with viewer(tmp_path, "--model", model) as page:
        expect(page.locator("#model")).to_contain_text("kinds")
        page.locator("#files").set_input_files(save(tmp_path / "a.png", chest()))
        expect(page.locator("#predicted")).to_have_text("bacterial")
        text = page.locator("body").inner_text().lower()
        assert "not flagged" not in text
        assert "pneumonia" not in text
    assert "pneumonia" not in (tmp_path / "log").read_text().lower()


def test_a_negative_class_that_is_not_normal_is_not_flagged(tmp_path):
    model = ungated_model(tmp_path / "covid.onnx", classes=("no COVID-19", "COVID-19"), threshold=1)
    with viewer(tmp_path, "--model", model) as page:
        expect(page.locator("#model")).to_contain_text("covid")
        page.locator("#files").set_input_files(save(tmp_path / "a.png", chest()))
        expect(page.locator("#worklist h2")).to_have_text("Not flagged (1)")


@pytest.mark.parametrize("own_study", [False, True])
def test_ct_past_the_upload_limit_is_an_error_and_is_never_scored_in_pieces(tmp_path, own_study):
    slices = ct_slices(phantom(3, slices=8))
    for number, dataset in enumerate(slices):
        dataset.add_new("EncapsulatedDocument", "OB", bytes(2**18))  # Eight are past 1 MiB.
        if own_study:
            dataset.StudyInstanceUID = f"1.2.3.{number}"
        dataset.SeriesInstanceUID = f"1.2.4.{number if own_study else number // 2}"
    folder = save_series(tmp_path / "ct", slices)
    model = ungated_model(tmp_path / "ct.onnx", modality="CT")
    with viewer(tmp_path, "--model", model, "--max-upload", 1) as page:
        expect(page.locator("#model")).to_contain_text("for CT")
        page.locator("#folder").set_input_files(folder)
        expect(page.locator("#progress")).to_have_text("Results: 1.")
        expect(page.locator(".refused.film")).to_contain_text("scored only whole")


def test_ct_is_grouped_as_predict_groups_it(tmp_path):
    folder, study = tmp_path / "ct", {"StudyInstanceUID": "1.2.3"}
    save_series(folder, ct_slices(phantom(1), **study))
    save_series(folder, ct_slices(phantom(2)[:1], **study), "LONE")
    scattered = ct_slices(phantom(3, slices=8))
    for number, dataset in enumerate(scattered):
        dataset.SeriesInstanceUID = f"1.2.4.{number}"
    save_series(folder, scattered, "SCATTERED")
    model = ungated_model(tmp_path / "ct.onnx", modality="CT")
    expected = pneumokit.load_model(model).predict(folder)
    (refused,) = (prediction for prediction in expected if not prediction.label)
    with viewer(tmp_path, "--model", model) as page:
        expect(page.locator("#model")).to_contain_text("for CT")
        page.locator("#folder").set_input_files(folder)
        expect(page.locator("#progress")).to_have_text(f"Results: {len(expected)}.")
        expect(page.locator(".refused.film")).to_contain_text(refused.reason)


def test_each_film_of_an_archive_opens_and_is_answered_by_itself(tmp_path):
    with zipfile.ZipFile(tmp_path / "films.zip", "w") as archive:
        for name, pixels in (("whole.png", chest()), ("cropped.png", chest()[20:])):
            archive.write(save(tmp_path / name, pixels), name)
    with viewer(tmp_path) as page:
        expect(page.locator("#model")).to_contain_text("bundled")
        page.locator("#files").set_input_files(tmp_path / "films.zip")
        expect(page.locator("#progress")).to_have_text("Results: 2.")
        for count in ("1", "2"):
            expect(page.locator("#corner-right")).to_contain_text("Zoom")
            page.keyboard.press("a")
            expect(page.locator("#feedback-count")).to_have_text(count)
            page.keyboard.press("ArrowDown")
