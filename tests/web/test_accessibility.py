from axe_playwright_python.sync_playwright import Axe

from tests.web.scenes import scenes
from tests.web.support import DESKTOP, POLICY

VIEWS = [(DESKTOP, "dark", {"runOnly": ["color-contrast"]}), ({"width": 320, "height": 640}, "light", {})]


def test_axe_finds_nothing_and_nothing_overflows_on_any_page(deploy, page):
    axe, findings = Axe(), []
    for scene in scenes(page, deploy(POLICY, store="redis")):
        for viewport, scheme, options in VIEWS:
            page.set_viewport_size(viewport)
            page.emulate_media(color_scheme=scheme)
            for violation in axe.run(page, options={"resultTypes": ["violations"], **options}).response[
                "violations"
            ]:
                findings += [(scene, scheme, violation["id"], node["html"]) for node in violation["nodes"]]
            if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
                findings.append((scene, scheme, "overflows"))
    assert findings == []
