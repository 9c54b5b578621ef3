use super::*;

#[derive(Default)]
struct Route {
    shapes: Shapes<()>,
    now: Seconds,
}

impl Route {
    fn ask(&mut self, method: &Method, path: &str, known: bool) -> Shape {
        self.now += 0.01;
        let grpc = path.starts_with("/shop.v1.");
        let (shape, (), untried) = self.shapes.find(Asked { method, path, grpc }, self.now);
        let shape = shape.clone();
        if let Some(untried) = untried {
            self.shapes.answered(untried, known);
        }
        shape
    }

    fn get(&mut self, path: &str) -> Shape {
        self.ask(&Method::GET, path, true)
    }

    fn often(&mut self, path: &str) -> Shape {
        (0..2 * OFTEN).map(|_| self.get(path)).last().unwrap()
    }
}

fn word(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..9).map(|_| random.lowercase()).collect()
}

#[test]
fn ids_collapse_and_names_and_methods_do_not() {
    let mut route = Route::default();
    let orders = route.often("/v1/users/42/orders");
    assert_eq!(&*orders.text, "GET /v1/users/{id}/orders");
    for id in ["97", "3f2a9c1e-77b0-4a11", "ann@example.com", "%1B", "A123"] {
        assert_eq!(route.get(&format!("/v1/users/{id}/orders/")), orders);
    }
    assert_ne!(route.often("/v1/users/42/cards").id, orders.id);
    let posted = route.ask(&Method::POST, "/v1/users/42/orders", true);
    assert_eq!(&*posted.text, "POST /v1/users/{id}/orders");
}

#[test]
fn a_name_is_shown_only_once_it_has_recurred_often() {
    let mut route = Route::default();
    route.often("/reset/7");
    for _ in 1..OFTEN {
        assert!(!route.get("/reset/secretword").text.contains("secret"));
    }
    assert_eq!(
        &*route.get("/reset/secretword").text,
        "GET /reset/secretword"
    );
}

#[test]
fn a_position_with_many_values_collapses_and_keeps_its_busy_names() {
    let mut route = Route::default();
    let search = route.often("/products/search");
    for round in 0..3000 {
        route.get(&format!("/products/{}", word(round % 100)));
    }
    for slug in 0..100 {
        let shape = route.get(&format!("/products/{}", word(slug)));
        assert_eq!(&*shape.text, "GET /products/{id}");
    }
    assert_eq!(route.get("/products/search"), search);
    route.often("/products/compare");
    assert_eq!(
        &*route.often("/products/compare").text,
        "GET /products/compare"
    );
}

#[test]
fn each_of_a_hundred_grpc_methods_is_an_endpoint() {
    let mut route = Route::default();
    for method in 0..100 {
        let path = format!("/shop.v1.Catalogue/Get{}", word(method));
        assert_eq!(*route.often(&path).text, format!("GET {path}"));
    }
}

#[test]
fn a_scanner_neither_fills_the_table_nor_pushes_anything_out() {
    for answered in [false, true] {
        let mut route = Route::default();
        let cart = route.often("/api/cart");
        for probe in 0..20_000 {
            let parts = (0..=u32::try_from(probe % 5).unwrap())
                .map(|part| word(probe / 7_u64.pow(4 - part)));
            let path = format!("/{}", parts.collect::<Vec<_>>().join("/"));
            route.ask(&Method::GET, &path, answered);
        }
        assert_eq!(route.get("/api/cart"), cart);
        assert_eq!(&*route.often("/api/stock").text, "GET /api/stock");
        let most = if answered { MAX_ENDPOINTS + 1 } else { 12 };
        assert!(route.shapes.endpoints.len() <= most);
        assert!(route.shapes.names.len() <= MAX_NAMES);
    }
}
