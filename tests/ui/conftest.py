import shutil

import pytest
from programs import program


@pytest.fixture(scope="session")
def firefox():
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox") or program("firefox-esr")
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)  # Or it calls home.
    options.set_preference("ui.systemUsesDarkTheme", 1)
    with webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver"))) as driver:
        driver.implicitly_wait(90)
        yield driver
