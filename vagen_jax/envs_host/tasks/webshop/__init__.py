"""A shop with WebShop's commands, pages and reward."""
