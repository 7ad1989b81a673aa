"""report.html in headless Chromium."""

import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import yaml
from playwright.sync_api import expect

from conceptlight.report import drawing
from conceptlight.report.verdict import by_question
from tests.support.browser import chromium  # noqa: F401
from tests.support.report_data import HOSTILE, dotcbm_findings, qpm_findings

BOTH = pytest.mark.parametrize("kind", ["qpm", "dotcbm"])


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    found = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drawing, "write_pdf", lambda *_: None)  # They take a third of the time.
        for kind, findings in {"qpm": qpm_findings(hostile=True), "dotcbm": dotcbm_findings(hostile=True)}.items():
            findings = replace(findings, class_names=[*findings.class_names[:-1], "Clark_Red_winged_Grebe"])
            drawing.draw_report(findings, folder := tmp_path_factory.mktemp(kind))
            shutil.rmtree(folder / "figures")
            found[kind] = findings, (folder / "report.html").as_uri()
    return found


@pytest.fixture
def kind():
    return "qpm"


@pytest.fixture
def findings(reports, kind):
    return reports[kind][0]


@pytest.fixture
def page(browser, reports, kind):
    """Whatever a test does with it, there must be no error and no request."""
    page, complaints, address = browser.new_page(), [], reports[kind][1]
    page.on("pageerror", complaints.append)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda each: each.url.startswith((address, "data:")) or complaints.append(each.url))
    page.goto(address)
    yield page
    page.close()
    assert complaints == []


def pictured(page, within):
    return [int(each.get_attribute("data-concept")) for each in page.locator(f"{within} .contrast").all()]


def visible_classes(page):
    return page.locator("#class-table tbody tr:visible th bdi").all_text_contents()


@BOTH
def test_hostile_names_stay_text(page, findings):
    assert visible_classes(page) == findings.class_names
    assert page.locator("#first option").all_text_contents() == findings.class_names
    page.select_option("#first", index=0)
    page.select_option("#second", index=1)
    assert page.locator("#difference h4 bdi").all_text_contents() == HOSTILE[:2]
    assert page.locator("h1").inner_text() == findings.title
    assert yaml.safe_load(page.locator("pre").text_content()) == yaml.safe_load(findings.config)
    assert (page.locator("script").count(), page.locator("b, [onerror]").count()) == (2, 0)
    assert page.evaluate("window.ran") is None


@BOTH
def test_the_pictures_are_inside_and_the_page_fits_a_phone(page, kind):
    page.set_viewport_size({"width": 360, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    page.evaluate("[...document.images].forEach(each => each.loading = 'eager')")
    widths = page.evaluate("Promise.all([...document.images].map(each => each.decode().then(() => each.naturalWidth)))")
    assert (page.locator(".plot img").count(), min(widths) > 0) == ({"qpm": 8 + 6, "dotcbm": 5}[kind], True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("all('#class-table .chip').every((each) => each.getBoundingClientRect().right <= 360)")


@BOTH
def test_search_finds_classes_by_name(page, findings):
    expected = {"CAB chevrolet": [findings.class_names[10]], "evoluee": [HOSTILE[8]], "^.+$": []}
    expected |= dict.fromkeys(["red-winged", "Clark's", "clark’s redwinged"], findings.class_names[-1:])  # noqa: RUF001
    for query, names in {**expected, "海": [HOSTILE[9]], "": findings.class_names}.items():
        page.fill("#classes .search", query)
        assert visible_classes(page) == names


def test_search_keeps_the_classs_features_and_a_concept_leads_to_its_own(page, findings):
    page.fill("#features .search", "a/b")
    own = [f"feature-{feature}" for feature in np.flatnonzero(findings.split.assignment[3])]
    assert [each.get_attribute("id") for each in page.locator(".feature:visible").all()] == own
    assert page.locator("#classes-found").inner_text() == "1 of 12 classes"
    page.locator("#class-table tr:visible .chip").last.click()
    assert page.locator(f"#{own[-1]} .having img").first.is_visible()
    assert not page.locator(f"#{own[-1]} .workings img").is_visible()
    page.click(".card:visible summary")
    page.wait_for_selector(".card .contrast")
    assert pictured(page, ".card:visible") == np.flatnonzero(findings.split.concept_assignment[3]).tolist()


def test_a_heading_sorts_and_a_mistake_leads_to_its_pair(page, findings):
    page.click("#class-table button:text('Recall')")
    order = np.argsort(findings.classes.recall.value, kind="stable")
    assert visible_classes(page) == [findings.class_names[label] for label in order]
    page.locator("#class-table [href^='#compare']").first.click()
    first, second = (int(page.input_value(each)) for each in ("#first", "#second"))
    assert (first, findings.classes.confusion[first, second] > 0, first != second) == (order[0], True, True)


def test_two_classes_differ_by_the_concepts_that_they_own(page, findings):
    owns = findings.split.concept_assignment
    tags = np.array([each.name + "*" * (each.feature in (0, 1, 3, 5)) for each in findings.concepts])
    other = 1 + int((owns[1:] & owns[0]).sum(axis=1).argmax())
    page.select_option("#first", index=0)
    page.select_option("#second", index=other)
    shown = [each.locator(".chip").all_text_contents() for each in page.locator("#difference ul").all()]
    groups = owns[0] & ~owns[other], owns[0] & owns[other], owns[other] & ~owns[0]
    assert shown == [tags[group].tolist() for group in groups]
    assert page.locator("#difference .glimpse img").count() == (owns[0] | owns[other]).sum()
    is_shown = np.isin(findings.test_labels, [0, other])
    is_confused = is_shown & (findings.split.predicted(findings.test_features) == other - findings.test_labels)
    dots = page.locator("#pair-figures .dots").first.locator(".dot")
    assert (dots.count(), dots.and_(page.locator(".confused")).count()) == (is_shown.sum(), is_confused.sum())
    places = dots.evaluate_all("dots => dots.map((each) => parseFloat(each.style.left))")
    values = findings.test_features[is_shown, np.flatnonzero(findings.split.assignment[0])[0]]
    assert np.corrcoef(places, values)[0, 1] > 0.99


def test_a_concepts_number_finds_its_classes_and_its_feature(page, findings):
    concept = next(each for each in reversed(findings.concepts) if not each.wording.tag.isdecimal())
    page.fill("#classes .search", concept.wording.tag.upper())
    assert visible_classes(page) == [findings.class_names[label] for label in concept.classes]
    assert page.locator(f"#feature-{concept.feature}").is_visible()


def test_an_address_opens_its_feature_and_back_and_reload_keep_the_place(page, findings):
    def place():
        parts = "[all('.search').map((each) => each.value), chosenPair(), byId('difference').innerText, scrollY]"
        return page.evaluate(parts), visible_classes(page), page.locator(".feature[open]").count()

    page.goto(f"{page.url}#feature-4")
    page.reload()
    expect(page.locator("#feature-4 .having img").first).to_be_in_viewport()
    page.select_option("#second", index=7)
    page.fill("#classes .search", "x")
    page.click("#class-table button:text('Recall')")
    (link := page.locator("#class-table tr:visible .chip").last).scroll_into_view_if_needed()
    before = place()
    link.click()
    page.fill("#features .search", "")
    assert place() != before
    page.go_back()
    expect(page.locator("#classes .search")).to_have_value("x")
    assert place() == before
    page.reload()
    assert place() == before


@BOTH
def test_tab_passes_the_class_table_at_once_and_the_arrows_move_within_it(page):
    page.focus("#classes .search")
    for _ in range(6):
        page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.id") == "first"
    page.locator("#class-table").locator("..").focus()
    for _ in range(2):
        page.keyboard.press("ArrowDown")
    assert page.evaluate("document.activeElement.closest('tr').sectionRowIndex") == 1


@BOTH
def test_the_verdict_leads_to_the_images_and_the_terms_are_there(page, findings):
    assert page.locator("#verdict h3").all_text_contents()[:3] == [*by_question(findings)][:3]
    page.click("#verdict a:text('See them')")
    expect(page.locator("#review-suspect_labels code")).to_have_text(HOSTILE[1])
    assert (page.locator("#review-mistakes li").count(), "/far/a.png" in page.content()) == (12, False)
    page.click("#review-suspect_labels .tile")
    expect(page.locator("dialog img")).to_be_visible()
    assert {"Feature", "Concept", "Logit", "Temperature"} <= set(page.locator("dt").all_text_contents())


@pytest.mark.parametrize("kind", ["dotcbm"])
def test_two_classes_differ_by_the_heads_weights(page, findings):
    page.select_option("#first", index=4)
    page.select_option("#second", index=11)
    lead = findings.head_weights[4] - findings.head_weights[11]
    names = findings.class_names[4], findings.class_names[11]
    for column, sign, holder in zip(page.locator("#difference ul").all(), (1, -1), names, strict=True):
        top = findings.concept_names.index(column.locator("bdi").first.text_content())
        assert sign * lead[top] == pytest.approx((sign * lead).max(), abs=0.03)
        assert column.locator("small").first.text_content().endswith(f"the table gives it to {holder}")


@pytest.mark.parametrize("kind", ["dotcbm"])
def test_a_class_leads_to_all_its_concepts_and_a_concept_to_its_classes_and_pictures(page, findings):
    has = findings.class_concepts >= 0.5
    chips = page.locator("#class-table tbody tr").nth(label := int(has.sum(axis=1).argmax())).locator(".chip")
    assert sorted(chips.all_text_contents()) == sorted(np.array(findings.concept_names)[has[label]])
    chips.last.click()
    concept = findings.concept_names.index(chips.last.text_content())
    page.wait_for_function(f"() => document.getElementById('concept').value == {concept}")
    assert (
        page.locator("#concept-view .chip").all_text_contents()
        == np.array(findings.class_names)[has[:, concept]].tolist()
    )
    page.locator("#concept-view .chip").last.click()
    assert page.locator("tr.found th bdi").text_content() == findings.class_names[np.flatnonzero(has[:, concept])[-1]]
    for concept, (photos, frames, words) in {
        0: (1, 0, "unknown. Mark"),
        1: (2, 2, "confidence 0.90"),
        2: (3, 3, "marked"),
    }.items():
        page.select_option("#concept", index=concept)
        assert [page.locator(f"#concept-view .photo {tag}").count() for tag in ("img", "span")] == [photos, frames]
        assert words in page.locator("#concept-view p").first.text_content()


def test_the_policy_stops_requests_and_foreign_scripts(browser, reports):
    heard = []

    class Listener(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.path)
            self.send_error(404)

    attempt = """async (address) => {
        document.body.append(Object.assign(document.createElement("script"), {textContent: "window.ran = 1"}));
        await fetch(address, {mode: "no-cors"}).catch(() => {});
        await new Promise((done) => Object.assign(new Image(), {onerror: done, src: address}));
        return window.ran;
    }"""
    with ThreadingHTTPServer(("127.0.0.1", 0), Listener) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        ran = {}
        for name, options in {"guarded": {}, "unguarded": {"bypass_csp": True}}.items():
            page = browser.new_page(**options)
            page.goto(reports["qpm"][1])
            ran[name] = page.evaluate(attempt, f"http://127.0.0.1:{server.server_port}/{name}")
            page.close()
        server.shutdown()
    assert (ran, set(heard)) == ({"guarded": None, "unguarded": 1}, {"/unguarded"})
