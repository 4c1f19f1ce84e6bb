"""CPU per browser check, against a plain Playwright script that takes the same steps.

`--url` takes a WooCommerce shop of your own on 127.0.0.1; the default is the simulator.
"""

import os
import re
import shutil
import statistics
import subprocess
import sys
from contextlib import nullcontext

import psutil
from playwright.sync_api import sync_playwright

OPTIONS = {"url": "", "repeats": 3}


def main(url, repeats):
    os.environ["LOJAVIVA_ALLOWED_NETWORKS"] = "127.0.0.1/32"
    # Imported here, so that the plain script's process does not pay for them.
    from app.browser.availability import find_chromium
    from app.browser.check import BrowserCheck, run_check
    from app.browser.evaluation import BrowserState
    from app.demo.simulators.storefronts.woocommerce import WooCommerceStorefrontSimulator
    from tests.support.servers import serve_wsgi_app

    simulator = WooCommerceStorefrontSimulator()
    with nullcontext(url) if url else serve_wsgi_app(simulator.app) as shop_url:
        state, own_seconds, peak_bytes = BrowserState(), [], 0
        plain_seconds = {name: [] for name in (shutil.which("chromium"), find_chromium())}
        for _ in range(repeats):
            started = sum(psutil.Process().cpu_times()[:2])
            result, report = run_check(BrowserCheck(shop_url, state))
            assert result.reason.name == "browser_can_buy", (result, report.error)
            # This process is the proxy and the supervisor.
            own_seconds.append(report.cpu_seconds + sum(psutil.Process().cpu_times()[:2]) - started)
            peak_bytes = max(peak_bytes, report.peak_memory_bytes)
            # A repeat is three visits, which take minutes on a loaded machine.
            print(f"check: {own_seconds[-1]:.1f} s of CPU in {report.duration_ms} ms", flush=True)
            for executable, samples in plain_seconds.items():
                command = [sys.executable, "-m", __name__, executable, shop_url]
                output = subprocess.check_output([*command, state.path.product_urls[0]])
                samples.append(float(output))
                print(f"{executable}: {samples[-1]:.1f} s of CPU", flush=True)
    median = statistics.median(own_seconds)
    print(f"{median:.1f} s of CPU, {3600 / median:.0f} runs per core-hour, {peak_bytes >> 20} MB")
    for executable, samples in plain_seconds.items():
        plain = statistics.median(samples)
        print(f"{median / plain:.2f}x the plain script on {executable} ({plain:.1f} s)")


def run_plain_script(executable, shop_url, product_url):
    """Shop with one screenshot per step, and return the CPU time of this process tree."""
    with sync_playwright() as playwright:
        arguments = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=executable, args=arguments)
        page = browser.new_context(**playwright.devices["Pixel 7"]).new_page()
        page.set_default_timeout(90_000)

        def capture_step():
            page.wait_for_load_state("networkidle")
            page.screenshot(type="jpeg")

        for url in (shop_url, product_url):
            page.goto(url)
            capture_step()
        for select in page.locator("form.cart select").all():
            select.select_option(index=select.locator("option").count() - 1)
        # WooCommerce ignores a click until it has found the variation.
        page.locator("form.cart .disabled[type=submit]").wait_for(state="detached")
        capture_step()
        for pattern in (
            "^(add to cart|adicionar ao carrinho)$",
            "^\\s*(view cart|ver carrinho)\\s*$",
            "proceed to checkout|^finalizar compra$",
        ):
            text = re.compile(pattern, re.IGNORECASE)
            page.locator("a:visible, button:visible").filter(has_text=text).first.click()
            capture_step()
        page.get_by_label(re.compile("postcode|zip|cep", re.IGNORECASE)).first.fill("01310100")
        capture_step()
        page.get_by_text("Pix", exact=True).first.scroll_into_view_if_needed()
        capture_step()
        pay_label = re.compile("place order|finalizar pedido", re.IGNORECASE)
        page.get_by_role("button", name=pay_label).click(trial=True)  # `trial` does not click
        capture_step()
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return sum(sum(process.cpu_times()[:4]) for process in processes)


if __name__ == "__main__":
    print(run_plain_script(*sys.argv[1:]))
