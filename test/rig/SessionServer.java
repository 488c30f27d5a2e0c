import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import jakarta.servlet.http.HttpSession;
import java.io.IOException;
import org.apache.catalina.Context;
import org.apache.catalina.connector.Connector;
import org.apache.catalina.startup.Tomcat;

/** A Tomcat that counts each session's visits. Arguments: address, AJP port, jvmRoute, directory. */
public class SessionServer extends HttpServlet {
    @Override
    protected void service(HttpServletRequest request, HttpServletResponse response)
            throws IOException {
        HttpSession session = request.getSession();
        Integer before = (Integer) session.getAttribute("visits");
        int visits = before == null ? 1 : before + 1;
        session.setAttribute("visits", visits);
        int received = request.getInputStream().readAllBytes().length;
        response.setHeader("X-Member", getInitParameter("route"));
        response.getWriter().print(visits + " " + received + " " + response.encodeURL("/next"));
    }

    public static void main(String[] arguments) throws Exception {
        Tomcat tomcat = new Tomcat();
        tomcat.setBaseDir(arguments[3]);
        Connector connector = new Connector("AJP/1.3");
        connector.setProperty("address", arguments[0]);
        connector.setPort(Integer.parseInt(arguments[1]));
        connector.setProperty("secret", "s3cret");
        connector.setProperty("bindOnInit", "false");
        tomcat.setConnector(connector);
        tomcat.getEngine().setJvmRoute(arguments[2]);
        Context context = tomcat.addContext("", null);
        Tomcat.addServlet(context, "visits", new SessionServer())
                .addInitParameter("route", arguments[2]);
        context.addServletMappingDecoded("/*", "visits");
        tomcat.start();
        tomcat.getServer().await();
    }
}
