import re
import runpy

from turnlab.study.definition.loading import HOME

PAGES = [HOME / "README.md", *sorted((HOME / "docs").glob("*.md"))]


def test_the_table_of_keys_is_that_of_the_code_and_each_is_explained():
    page = runpy.run_path(str(HOME / "docs" / "make_keys.py"))["page"]()
    assert (HOME / "docs" / "keys.md").read_text() == page, "run `make keys`"
    assert [line for line in page.splitlines() if line.endswith("|  |")] == []


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            file = page.parent / target if target else page
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor and file.exists() else []
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            if not file.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []
